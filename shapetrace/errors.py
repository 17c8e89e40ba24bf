"""The errors that shapetrace itself raises."""


class UsageError(ValueError):
    """Bad input from the user. The message names it and says what fixes it."""


class OpLimitError(RuntimeError):
    """The model ran more ops than the recording allows."""
