"""The one Paddle training loop, and its settings."""
