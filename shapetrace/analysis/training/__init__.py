"""What the recorded backward pass means: where the gradient flows, and what becomes of each parameter."""
