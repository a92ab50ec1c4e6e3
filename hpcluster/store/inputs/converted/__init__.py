"""The conversion to HDF5 of inputs that cannot be read in place."""
