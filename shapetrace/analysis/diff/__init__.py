"""Two runs aligned op by op, and what differs between them."""
