"""The errors that shapetrace itself raises."""

from collections.abc import Sequence


class UsageError(ValueError):
    """Bad input from the user. The message names it and says what fixes it."""


class NoObviousModel(UsageError):
    """A file has no model, or several of equal standing. A run of many files passes it over."""

    def __init__(self, message: str, models: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.models = models


class UnknownSettings(UsageError):
    """A model has no use for these keys of `--set`. In a run of many models, another may have."""

    def __init__(self, message: str, keys: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.keys = keys


class OpLimitError(RuntimeError):
    """The model ran more ops than the recording allows."""
