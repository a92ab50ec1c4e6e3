"""k-means: seeding, the Lloyd loop and its searches."""
