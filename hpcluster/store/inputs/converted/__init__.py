"""Formats that are converted to HDF5 once, in a stream, on the way in."""
