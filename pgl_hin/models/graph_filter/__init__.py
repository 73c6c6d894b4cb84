"""Recommendation by filtering a user's history over the graph."""
