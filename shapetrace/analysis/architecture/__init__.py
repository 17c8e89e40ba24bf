"""The whole model as one graph of boxes and frames, folded from the dataflow."""
