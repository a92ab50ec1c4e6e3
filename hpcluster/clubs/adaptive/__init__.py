"""The default rules of CLUBS‖, which adapt to the shapes and the number of the clusters."""
