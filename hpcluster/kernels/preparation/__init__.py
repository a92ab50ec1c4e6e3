"""The kernels that prepare rows. They give the same bits on any processor."""
