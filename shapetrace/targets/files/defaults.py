"""The settings that a model gets where the user gives none: its project's, its own and the usual ones."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from shapetrace.targets.factories import own_defaults, parameters_of
from shapetrace.targets.files import forecasting
from shapetrace.targets.files.series_inputs import input_roles
from shapetrace.targets.files.toy_sizes import TrialSettings
from shapetrace.targets.inputs import VARIADIC
from shapetrace.targets.project.expressions import CONFIGS_NAME, COUNTED, Stated, plain
from shapetrace.targets.project.model_project import ModelProject
from shapetrace.targets.random_graph import RandomGraph
from shapetrace.targets.request import Request
from shapetrace.targets.settings import Settings

_READ = re.compile(r"""#.*|\b(\w+)(?=\.(\w+)\b(?!\()|(?:\[|\.get\()["'](\w+)["'][])])""")
_READ_WITH_FALLBACK = re.compile(r"""#.*|(?:getattr\([\w.]+, *|\.get\()["'](\w+)["'] *,""")
# A script may compute from these although only its command line or its data would set them.
_OF_THE_DATA = {key: value for key, value in forecasting.USUAL.items() if key in forecasting.OF_THE_RUN}


class Defaults:
    """Makes the settings of one class or factory for each trial of its `Builder`, and for the run."""

    def __init__(self, factory: Any, file: Path | None, request: Request, may_forecast: bool) -> None:
        """`may_forecast`: it is a function that has returned a forecaster, or may yet."""
        self.factory, self.request = factory, request
        self.project = ModelProject(factory, file, request.config.script)
        self.signature = own_defaults(factory, request.new_settings())
        self.supplied: dict[str, Any] = {}  # for settings that turned out to be missing
        self._parameters = {key: it for key, it in parameters_of(factory).items() if it.kind not in VARIADIC}
        self._given = request.new_settings().given

        source, holders = self.project.source, {*parameters_of(factory), "kwargs"}
        self._required = {
            attribute or key
            for holder, attribute, key in _READ.findall(source)
            if holder in holders or CONFIGS_NAME.fullmatch(holder)
        }
        self._with_fallback = set(_READ_WITH_FALLBACK.findall(source)) - self._required - {""}
        self._reads_keywords = not self._parameters or any(
            it.kind is it.VAR_KEYWORD and re.search(rf"\b{key}(\[|\.get\()", source)
            for key, it in parameters_of(factory).items()
        )
        takes_all = self._reads_keywords or any(map(CONFIGS_NAME.fullmatch, self._parameters))
        # The keys that the model is likely to read, as far as its own file shows.
        self.spelled = [*self._parameters, *sorted(self._required | self._with_fallback) * takes_all]
        self.project.choose_program(self.spelled)
        self._trusts_call = True
        self.is_forecaster = bool(self.series_names or may_forecast or input_roles(factory))
        # Any other model, at its own sizes, takes from its project only what its signature leaves open.
        self._trusts_call = self.is_forecaster or request.toy or bool(request.config.script)
        self.is_in_use = self._trusts_call or any(
            it.default is it.empty and key not in self._given for key, it in self._parameters.items()
        )
        if self.is_in_use:
            self._prefer_experiment_to_usual()

    def _prefer_experiment_to_usual(self) -> None:
        """A value of the project's, if only of one experiment, is better than one that is usual elsewhere."""
        settled = {*forecasting.OF_THE_RUN, *self.own, *self._given}
        assumed = [key for key in self.spelled if key in self.usual and key not in settled]
        if flags := {key: self.project.experiment[key] for key in assumed if key in self.project.experiment}:
            self.adopt(self.project.adopted | flags)

    @cached_property
    def stated(self) -> dict[str, Stated]:
        """The project's values, before any shrinks."""
        return self._from_project(self._given)

    @cached_property
    def rivals(self) -> dict[str, list[Stated]]:
        rivals = self.project.rivals(self._given, _OF_THE_DATA) if self.is_in_use else {}
        return {key: its for key, its in rivals.items() if forecasting.can_use(key, its[0].value)}

    def adopt(self, flags: dict[str, Stated]) -> None:
        """Put flags of the project's shell scripts over its defaults."""
        self.project.adopted = flags
        self.stated = self._from_project(self._given)

    @cached_property
    def series_names(self) -> dict[str, str]:
        own, stated = self._merged(self._all_stated), self._all_stated
        aliases = {
            key: (stated[key].alias if key in stated else "") or key
            for key in self.spelled
            if type(own.get(key, 0)) is int or not forecasting.can_use(key, own[key])
        }
        # As in `Net(shape=(args.seq_len, n_features))`
        shapes = [it for key, it in stated.items() if key in self.spelled and type(it.value) is tuple]
        sizes = {key for it in shapes for key in it.follows}.difference(aliases.values())
        aliases |= {key: key for key in forecasting.SERIES_SIZES if key in sizes}
        return forecasting.series_names(aliases, self.request.toy)

    @property
    def own(self) -> dict[str, Any]:
        return self._merged(self.stated)

    def _merged(self, stated: Mapping[str, Stated]) -> dict[str, Any]:
        """A signature's default yields only to the project's own call."""
        values = {key: plain(it.value) for key, it in stated.items()}
        return values | {
            key: value for key, value in self.signature.items() if not (key in values and self.is_passed(key))
        }

    @property
    def left_to_run(self) -> list[str]:
        """The optional parameters to which the project's call gives a value that only a run could tell."""
        known = {*self.stated, *self._given, *self.usual, *forecasting.OF_THE_RUN, *self.followers()}
        optional = [key for key, it in self._parameters.items() if it.default is not it.empty]
        return [key for key in optional if key not in known and self.is_passed(key)]

    def left_empty(self, line: str, settings: Settings) -> list[str]:
        """The settings in a line of the model's code that are None, and not by its authors' choice."""
        keys = [key for key in self.spelled if key not in self._parameters or self.is_passed(key)]
        empty = [key for key in keys if settings.values.get(key) is None and key not in self._given]
        return [key for key in empty if re.search(rf"\b_?{key}\b", line)]

    def is_passed(self, key: str) -> bool:
        return self._trusts_call and key in self.project.passed

    def _from_project(self, pinned: Mapping[str, Any]) -> dict[str, Stated]:
        stated = self.project.read(pinned, _OF_THE_DATA)
        return {
            key: it
            for key, it in stated.items()
            if forecasting.can_use(key, it.value) and self._holds(key, it)
        }

    def _holds(self, key: str, stated: Stated) -> bool:
        """Of the counts that a project takes from the data, only that of the series is known."""
        channels = self.series_names.get("enc_in")
        return COUNTED not in stated.follows or (key == channels if stated.alias else bool(channels))

    @cached_property
    def _all_stated(self) -> dict[str, Stated]:
        return self.project.read(self._given, _OF_THE_DATA)

    def leaf(self, key: str) -> str:
        """The script's option that a parameter is given, or else the key itself."""
        stated = self._all_stated.get(key)
        return stated.alias if stated and stated.alias and self._holds(key, stated) else key

    def is_computed(self, key: str) -> bool:
        """From sizes, so that it shrinks with them."""
        follows = self.stated[key].follows - {key, self.leaf(key)} if key in self.stated else ()
        values = forecasting.USUAL | {it: self.stated[it].value for it in follows if it in self.stated}
        return any(type(values.get(it)) in (int, list, tuple) for it in follows)

    @cached_property
    def usual(self) -> dict[str, Any]:
        if not (self.is_forecaster or self.request.toy):
            return {}
        excluded = self._with_fallback.difference(forecasting.OF_THE_RUN)
        if not self.is_forecaster and isinstance(self.factory, type):  # its `features` is a number
            excluded |= self._parameters.keys() & {"data", "features"}
        return {key: value for key, value in forecasting.USUAL.items() if key not in excluded}

    def followers(self) -> dict[str, str]:
        """The model's and its script's other names for the sizes of a series, each with the usual name."""
        names, own = list(self.series_names.items()), self.own
        channels = self.series_names.get("enc_in", "")
        # Where as many series go out as come in, a toy shrinks both.
        twin = re.sub("^in", "out", channels)
        is_shrunk = self.request.toy and channels not in self._given and own.get(channels, 1) != 1
        if is_shrunk and twin not in self.series_names.values() and own.get(twin) == own[channels]:
            names.append(("enc_in", twin))
        return {it: leader for leader, key in names for it in (key, self.leaf(key)) if it != leader}

    def sizes(self, choice: TrialSettings) -> dict[str, Any]:
        """The settings that `choice` makes smaller, under all their names."""
        own, followers = self.own, self.followers()
        for leader, key in self.series_names.items():
            if key in own and (leader != "enc_in" or own[key] > 1 or key not in self.stated):
                own[leader] = own[key]
        leaves = {key: self.leaf(key) for key in own if key not in followers}
        kept = {*followers, *filter(self.is_computed, own.keys() - forecasting.SERIES_SIZES)}
        kept |= {key for key, leaf in leaves.items() if key in self._given or leaf in self._given}
        sizes = choice.shrink(own | {key: self._given[key] for key in own.keys() & self._given.keys()}, kept)
        sizes = {leaves[key]: size for key, size in sizes.items() if key in leaves} | sizes
        for leader in self.series_names:
            if leader not in sizes and leader in own:
                sizes[leader] = own[leader]
        return sizes

    def settings(self, choice: TrialSettings) -> Settings:
        """Weakest first: usual values, the project's, the signature's, its call's, `choice`, the user's."""
        settings = self.request.new_settings()
        settings.require_like(own_defaults(self.factory, settings))
        if not self.is_in_use:
            settings.defaults |= self.signature
            return settings
        optional = [key for key, it in self._parameters.items() if it.default is not it.empty]
        if self.usual:
            forecasting.check_settings(settings, exempt=[*optional, *forecasting.USUAL.keys() - self.usual])
        settings.require_like({key: it for key, it in self.own.items() if key not in self.usual})

        given, sizes, followers = settings.given, self.sizes(choice), self.followers()
        sizes |= {leader: given[key] for key, leader in followers.items() if key in given}
        sizes |= {key: (self.usual | sizes | given)[leader] for key, leader in followers.items()}
        pinned = sizes | {self.leaf(key): value for key, value in given.items()} | given
        stated = self._from_project(pinned)
        own = {
            key: value
            for key, value in self._merged(stated).items()
            if not (
                choice.switches_on and key in self.usual.keys() - self.signature and value in (0, 1, None)
            )
        }
        settings.defaults |= self.usual | own | self.supplied | sizes
        settings.sources = {key: set(it.follows) for key, it in stated.items()}
        for key, leader in (*followers.items(), ("horizon", "pred_len")):
            settings.sources.setdefault(key, set()).add(leader)
            settings.sources.setdefault(leader, set()).add(key)
        settings.spelled = self.spelled
        settings.keywords = {*self.project.passed, *self.supplied, *self.spelled * self._reads_keywords}
        devices = ["device", *(key for key in self.spelled if key.lower() == "device")]
        settings.defaults |= dict.fromkeys(devices, torch.device(self.request.device))
        if self.usual:
            forecasting.complete(settings, choice.ties)
        for key, value in self.supplied.items():
            if isinstance(value, RandomGraph):
                settings.defaults[key] = replace(value, nodes=settings.values["enc_in"])

        chosen = [*sizes, *choice.ties, *devices * self._trusts_call]
        self._restore_signature(settings.defaults, [key for key in optional if key not in chosen])
        return settings

    def _restore_signature(self, defaults: dict[str, Any], optional: list[str]) -> None:
        """An optional parameter keeps its own default, even None, unless it must agree with the inputs."""
        for key in optional:
            if self._follows_a_leader(key) or (self.is_passed(key) and key in defaults):
                continue
            if key in self.signature:
                defaults[key] = self.signature[key]
            elif key not in forecasting.SERIES_SIZES:
                defaults.pop(key, None)

    def _follows_a_leader(self, key: str) -> bool:
        """Whether `key` is a synonym with the same default as its leader, like c_out=7 beside enc_in=7."""
        leader = forecasting.SYNONYMS.get(key)
        return leader in self.signature and self.signature[leader] == self.signature.get(key)
