"""Benchmarks of preparing rows."""
