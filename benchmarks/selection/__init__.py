"""Benchmarks of choosing k."""
