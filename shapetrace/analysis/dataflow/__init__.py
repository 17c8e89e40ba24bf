"""The graph of what influences what, through tensors and through Python values."""
