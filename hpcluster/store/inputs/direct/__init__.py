"""Formats that every rank reads in place: HDF5, .npy and fvecs."""
