"""What `run` and `watch` can start."""
