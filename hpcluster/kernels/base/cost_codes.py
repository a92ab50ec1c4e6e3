"""The numbers by which kernels know the costs that `distance.cost` defines."""

EUCLIDEAN, MANHATTAN, MSD = 0, 1, 2
