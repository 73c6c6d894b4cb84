"""Sparse products, truncated SVD and top-k selection."""
