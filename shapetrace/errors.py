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


class Incomplete(UsageError):
    """A model lacks settings or inputs. The command line adds their `options` to the user's command."""

    def __init__(
        self, problem: str, settings: Sequence[str], inputs: Sequence[str], perhaps: Sequence[str]
    ) -> None:
        self.problem, self.settings, self.perhaps = problem, settings, perhaps
        self.options = [word for key in settings for word in ("--set", f"{key}=VALUE")]
        self.options += [word for name in inputs for word in ("--input", f"{name}=DIMS")]
        super().__init__(f"{problem} Add {' '.join(self.options)}")


class OpLimitError(RuntimeError):
    """The model ran more ops than the recording allows."""


class AbsentPackage(UsageError, ModuleNotFoundError):
    """The user's model has used a package that it imports and that is not installed."""
