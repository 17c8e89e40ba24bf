"""Fills in the settings that trials show to be missing: from elsewhere in the project, or with stand-ins."""

from collections.abc import Sequence
from typing import Any

from shapetrace.targets.files.defaults import Defaults
from shapetrace.targets.files.forecasting import GRAPH_NAME
from shapetrace.targets.files.stand_ins import guesses_for, stand_ins_for
from shapetrace.targets.files.toy_sizes import is_count, sizes_for
from shapetrace.targets.project.expressions import Stated
from shapetrace.targets.settings import Settings

_PLACEHOLDER = 1  # for a missing setting, to learn what else is: it passes for a size, a rate or a flag
_MOST_GUESSES = 2  # with more, it is likelier that the project was not understood


class MissingSettings:
    """Puts a value for each into a model's `Defaults` as its `Builder` asks, and notes how it came by it."""

    def __init__(self, defaults: Defaults) -> None:
        self._defaults, self._is_toy = defaults, defaults.request.toy
        self.mentioned: list[str] = []  # those that it takes from anywhere in the project
        self.stand_ins: dict[str, list[Any]] = {}  # the values to try, for those that it makes up
        self.guessed: list[str] = []  # the stand-ins whose names say nothing
        self.to_ask_for: list[str] = []
        self._trusts_mentions = True

    @property
    def doubtful(self) -> list[str]:
        """The stand-ins that may well cause a failure and can be typed: sizes, and whatever was guessed."""
        sizes = [key for key, its in self.stand_ins.items() if isinstance(its[0], int | list | tuple)]
        return list(dict.fromkeys([*self.guessed, *sizes]))

    def supply(self, keys: Sequence[str], settings: Settings) -> bool:
        """False if none of them is new."""
        defaults, project = self._defaults, self._defaults.project
        keys = [key for key in keys if key not in (*defaults.supplied, *project.adopted)]
        for key in keys:
            sizes = sizes_for(key, [*settings.values.values(), *defaults.supplied.values()])
            if key in project.experiment:
                defaults.adopt(project.adopted | {key: project.experiment[key]})
            elif self._is_toy and self._trusts_mentions and (stated := self._mention_of(key)):
                self.mentioned.append(key)
                defaults.adopt(project.adopted | {key: stated})
            elif self._is_toy and (options := stand_ins_for(key) or sizes or self._guesses_for(key)):
                self._make_up(key, options)
            else:
                defaults.supplied[key] = _PLACEHOLDER
                self.to_ask_for.append(key)
        return bool(keys)

    def make_up_optional_graphs(self) -> None:
        """A model may run without the graph that its script gives it, but then it is another model."""
        for key in filter(GRAPH_NAME.fullmatch, self._defaults.left_to_run):
            if self._defaults.signature.get(key) in (None, [], ()):  # unlike adj_type="sym" or use_adj=False
                self._make_up(key, stand_ins_for(key))

    def drop_mentions(self) -> None:
        """Such a value may have been meant for something else."""
        adopted = self._defaults.project.adopted
        self._defaults.adopt({key: it for key, it in adopted.items() if key not in self.mentioned})
        self.mentioned, self._trusts_mentions = [], False

    def _make_up(self, key: str, options: list[Any]) -> None:
        self.stand_ins[key], self._defaults.supplied[key] = options, options[0]

    def _mention_of(self, key: str) -> Stated | None:
        """The first of its rival values, or of those that the project's text has for it."""
        if key in self._defaults.rivals:
            return self._defaults.rivals[key][0]
        mentions = None if GRAPH_NAME.fullmatch(key) or is_count(key) else self._defaults.project.mentions
        return mentions.first(key) if mentions else None

    def _guesses_for(self, key: str) -> list[Any]:
        """If its name says nothing, only in a project that may well work it out while it runs."""
        if not self._defaults.project.mentions or len(self.guessed) >= _MOST_GUESSES:
            return []
        self.guessed.append(key)
        return guesses_for(key)
