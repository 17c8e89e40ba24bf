"""One entry per torch op: its signature, its traits and the expression for a cell of its result."""
