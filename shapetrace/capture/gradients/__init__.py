"""Measures the gradients of a recorded run, in a backward pass of its own or in the program's."""
