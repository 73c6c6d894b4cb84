"""Fused CPU operators in NumPy and numba. Each has a plain Paddle twin for other devices."""
