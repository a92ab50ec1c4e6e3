"""What the formats that every rank reads in place have in common."""
