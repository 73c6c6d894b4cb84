"""A folder for each model family, and a file for each small model."""
