"""Methods that work on the graph's matrices, without training."""
