"""Inputs, results and checkpoints: the only package that opens data files."""
