"""Kernels that seed centres, take medians and score a clustering."""
