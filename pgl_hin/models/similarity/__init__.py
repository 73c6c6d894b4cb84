"""Similarity measures that need no training."""
