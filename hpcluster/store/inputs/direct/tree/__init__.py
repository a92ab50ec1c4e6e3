"""Files that hold a tree of named arrays, such as HDF5, netCDF and Zarr, and their conventions."""
