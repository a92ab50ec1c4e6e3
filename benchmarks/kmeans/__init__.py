"""Benchmarks of k-means."""
