"""Torch to records: ops, calls, lines, aliases, values and axis names."""
