"""Random walks and weighted draws. numba is imported only when something is sampled."""
