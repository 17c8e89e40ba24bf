"""Records to meaning: graph, steps, loops, groups, worked examples and differences."""
