"""How far two labellings of the same rows agree."""
