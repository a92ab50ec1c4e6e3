"""Searches for the nearest centre. All give the same labels; their state is only a cache."""
