"""What all kernels use: the compiler, vectors, exact sums, hashing and the distances."""
