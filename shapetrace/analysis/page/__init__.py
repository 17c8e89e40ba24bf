"""One call as its page shows it: steps, variables, loops and branches."""
