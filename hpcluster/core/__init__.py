"""What all else stands on: ranks, threads, errors, progress and randomness."""
