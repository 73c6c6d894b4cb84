"""Models that give each node a vector."""
