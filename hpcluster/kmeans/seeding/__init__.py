"""Where Lloyd starts."""
