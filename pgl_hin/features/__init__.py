"""Whatever a node has, as a model's input."""
