"""The columns are divided among the ranks, which suits rows that are fewer than their columns."""
