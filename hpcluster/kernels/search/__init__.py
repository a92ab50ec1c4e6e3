"""Kernels that find the nearest centre of dense rows."""
