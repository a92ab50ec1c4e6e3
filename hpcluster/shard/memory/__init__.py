"""Keeping a rank within its memory budget: the limits, the plan, and what goes to disk."""
