"""The published rules of CLUBS‖."""
