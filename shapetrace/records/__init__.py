"""The records of a run: their schema, their JSON and the checks on a stored file."""
