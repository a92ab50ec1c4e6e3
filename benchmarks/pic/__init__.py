"""Benchmarks of power iteration clustering."""
