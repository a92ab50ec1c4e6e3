"""The default start for many clusters: grow them level by level, and refine them locally."""
