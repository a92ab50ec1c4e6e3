"""Compiled code. Nothing here knows of MPI, files or logging."""
