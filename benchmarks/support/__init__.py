"""Inputs and job runners that the benchmarks share."""
