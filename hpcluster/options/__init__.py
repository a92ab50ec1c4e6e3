"""The choices that users make, each declared once with its default, its limits and its flag.

Nothing here imports anything heavy, so that `--help` is quick.
"""
