"""The kernels of CLUBS‖."""
