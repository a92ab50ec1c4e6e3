"""What the ranks divide while Lloyd iterates. No split changes the answer."""
