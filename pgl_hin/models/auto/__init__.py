"""`Auto`, which tries several models and keeps the best, and the blends that it can make."""
