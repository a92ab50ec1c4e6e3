"""Benchmarks of the parts that all algorithms share."""
