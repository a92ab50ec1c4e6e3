"""From the rows of a cluster to its centre."""
