"""A page's computation as equations in the source's variables, each checked against the recorded values."""
