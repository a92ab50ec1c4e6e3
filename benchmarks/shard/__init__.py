"""Benchmarks of streaming, load balancing and scaling."""
