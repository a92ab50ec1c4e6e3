"""Benchmarks of CLUBS||."""
