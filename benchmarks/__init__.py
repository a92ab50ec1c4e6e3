"""Benchmarks, in folders that mirror the package.

Run each from the root of a clone, as in `python -m benchmarks.kmeans.lloyd --help`.
"""
