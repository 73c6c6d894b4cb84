"""ERNIESage. Paddle loads only when a model has to compute."""
