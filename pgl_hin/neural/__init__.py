"""The models that Paddle trains. Paddle loads only when one of them has to compute."""
