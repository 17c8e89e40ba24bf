"""What depends on what: the cells of the inputs that each cell of a result can read, across calls."""
