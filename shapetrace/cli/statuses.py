"""The exit statuses of the commands."""

DONE, MODEL_RAISED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
RUNS_DIFFER = UNEXPECTED = 1
