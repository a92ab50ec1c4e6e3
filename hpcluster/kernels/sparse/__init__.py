"""Kernels for sparse rows and graphs."""
