"""From tensor objects to records: versions, shared memory, values and untraced origins."""
