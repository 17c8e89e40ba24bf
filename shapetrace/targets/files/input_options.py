"""The shapes and values that are worth a trial for each input that the user has not described.

One input is the main one, and has layouts to try. The options of the others are written in terms of its axes.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from keyword import iskeyword
from typing import Any, NamedTuple

from torch import nn

from shapetrace.errors import UsageError
from shapetrace.targets.builtin.catalogue import FORECASTING_INPUTS
from shapetrace.targets.files.forecasting import GRAPH_NAME, NODE_COUNTS
from shapetrace.targets.files.series_inputs import (
    MARKS,
    input_roles,
    required_inputs,
    roles_by_name,
    usual_inputs,
)
from shapetrace.targets.input_hints import axis_letter, axis_letters, compared_values, documented_axes
from shapetrace.targets.inputs import VARIADIC, forward_parameters
from shapetrace.targets.random_graph import RandomGraph
from shapetrace.targets.specs import Spec, names_in, parse_spec, renamed

_TRUTH = re.compile(r"(?i).*(future|target|label|true|truth|tgt)|(.*_)?y(_?cov|_.*)?$")
_PER_SAMPLE = re.compile(r"(?i)(.*_)?(labels?|lengths?|lens|index|indices|ids?|idx|diffusion_steps?)|t")
_NUMBER = re.compile(
    r"(?i)(\w+_)?(epoch|iter(ation)?|seen|temp(erature)?|tau|(?P<fraction>alpha|ratio|rate|prob))"
    r"|(?P<mode>(is_)?train(ing)?)|(?P<switch>(\w+_)?flag|(is|use)_\w+)"
)
_MAIN = re.compile(r"(?i)(.*_)?(x|inputs?|data|src|source|history|past|series)(_.*)?")
_FEATURES = ("in_dim", "input_dim", "in_channels", "input_channels", "num_features", "c_in")  # of a node
_IMAGE_SIZES = ("img_size", "image_size", "image_height", "input_resolution")
# In the letters of `axis_letters`.
_LAYOUTS = ("btc", "bct", "btc.", "b.ct", "tbc")
_GRAPH_LAYOUTS = ("btc", "btc.", "b.ct", "bct.", "bc.t", "b.tc", "bct", "tbc.")
_ONE_CHANNEL_LAYOUTS = ("btc", "bt", "bct")
_FREE_SIZES = (11, 9, 13, 7, 15, 17)


class Constant(NamedTuple):
    """An option that is no tensor."""

    value: Any


class _Layout(NamedTuple):
    """How the main input is handed over."""

    letters: str  # with ? for an axis of unknown meaning
    dims: str
    dtype: str = ""
    is_series: bool = False


class InputOptions:
    """What a model may take. An `InputSearch` picks one of the `options` for each input, by trial."""

    def __init__(
        self,
        model: Any,
        values: Mapping[str, Any],
        names: Mapping[str, str],
        given: Collection[str],
        is_training: bool,
        is_wide: bool = False,
    ) -> None:
        """`names` are the model's own for the sizes of a series, and `given` those that the user has set.

        Unless `is_wide`, there are only the likely options of a forecaster, and none for another model.
        """
        self.options: dict[str, list[Any]] = {}  # the likeliest first
        wanted = required_inputs(model, given)
        self._model, self._values, self._wanted, self._is_wide = model, values, wanted, is_wide
        self._is_training = is_training
        # `dec_in` and its like follow `enc_in`, which tells a reader more.
        self._names = {leader: key for leader, key in names.items() if key not in ("dec_in", "c_out")}
        self._free: dict[str, str] = {}  # the source's words for sizes that no setting gives
        required = required_inputs(model)
        self.takes_series = bool(input_roles(model) or (names and _named_parameters(model)))
        self._usual = usual_inputs(model, values, _roles(model, required)) if self.takes_series else {}
        if self.takes_series:
            self._main = next(name for name, spec in self._usual.items() if spec.role == "past")
            layouts = self._series_layouts(names)
        elif is_wide and wanted:
            self._main, layouts = _main_of(wanted), []
        else:
            return
        if is_wide and not input_roles(model):
            # The source's own come first, unless they are among a series' or leave a size open.
            known, said = {it.dims for it in layouts}, self._documented_layouts()
            first = [it for it in said if not (it.dims in known or "=" in it.dims)]
            layouts = list(dict.fromkeys([*first, *layouts, *said]))
            # A model that knows both its lengths takes nothing else, though it might accept it.
            layouts += self._any_layouts() if not {"seq_len", "pred_len"} <= names.keys() else []
        self.options[self._main] = layouts
        optional = [name for name, it in forward_parameters(model).items() if it.default is None] * is_wide
        for name in (*wanted, *(name for name in optional if name not in given)):
            if name not in self._usual and name != self._main:
                self.options[name] = [None] * (name in optional) + self._other_input(name)
            elif is_wide and name != self._main:
                self.options[name] = [self._usual[name], *self._other_input(name)]

    def specs(self, chosen: Mapping[str, Any] | None = None) -> dict[str, Spec]:
        """The inputs at the `chosen` options, or else at the likeliest."""
        if not self.options:
            return {}
        chosen = dict(chosen or {name: options[0] for name, options in self.options.items()})
        layout = chosen.pop(self._main)
        axes = dict(zip(layout.letters[::-1], layout.dims.split(",")[::-1]))
        steps = axes.get("t") or layout.dims.partition(",")[2].partition(",")[0] or "1"
        fields = {
            "past": f"{layout.dims}:{layout.dtype}",
            "future": f"{layout.dims.replace('seq_len', 'pred_len')}:{layout.dtype}",
            "shape": layout.dims,
            "steps": steps,
            "nodes": axes.get("c", steps),
        }
        specs = dict(self._usual)
        for name, option in ({self._main: "{past}"} | chosen).items():
            if isinstance(option, str):
                text, is_whole, _ = option.format(**fields).partition(":whole")
                role: Any = "past" if name == self._main else "future" if option == "{future}" else None
                specs[name] = replace(parse_spec(name, text), is_whole=bool(is_whole))
                if role and layout.is_series:
                    specs[name] = replace(specs[name], role=role, layout=layout.letters)
            elif isinstance(option, Constant):
                specs[name] = replace(parse_spec(name, "none"), constant=option.value)
            elif option:
                specs[name] = option
        specs = {name: renamed(spec, self._names) for name, spec in specs.items()}
        usual, wanted = usual_inputs(self._model, self._values), self._wanted
        return {
            name: it
            for name, it in specs.items()
            if name in (*usual, *wanted) or (wanted and it.role) or (chosen.get(name) and self._is_wide)
        }

    def _series_layouts(self, names: Mapping[str, str]) -> list[_Layout]:
        def layout(letters: str, features: str = "1", dtype: str = "") -> _Layout:
            axes = {"b": "B", "t": "seq_len", "c": "enc_in", ".": features}
            return _Layout(letters, ",".join(axes[letter] for letter in letters), dtype, not dtype)

        if input_roles(self._model):
            return [layout("btc")]
        said = axis_letters(self._documented(self._main))
        said = said if sorted(said) in (sorted("btc"), sorted("btc.")) else ""
        has_graph = any(isinstance(value, RandomGraph) for value in self._values.values())
        if not (has_graph or names.get("enc_in") in NODE_COUNTS or self._is_wide):
            usual = _LAYOUTS if "enc_in" in names else _ONE_CHANNEL_LAYOUTS
            return [layout(letters) for letters in dict.fromkeys([said, *usual]) if letters]
        keys = [key for key in _FEATURES if type(self._values.get(key)) is int and key not in names.values()]
        features = keys[0] if keys else "1"
        # A node's other features may be times of day and week, which index a table.
        timed = dict.fromkeys([said] * (len(said) == 4) + ["btc.", "b.ct"])
        layouts = [layout(letters, features) for letters in dict.fromkeys([said, *_GRAPH_LAYOUTS]) if letters]
        layouts += [layout(letters, count, "float:0..1") for letters in timed for count in (features, "3")]
        return sorted(layouts, key=lambda it: it.letters != said)

    def _documented(self, name: str) -> list[str]:
        """Words among which there is no batch and one without a meaning are likelier a sentence."""
        letters = axis_letters(words := documented_axes(self._model, name))
        return words if "b" in letters or "?" not in letters else []

    def _documented_layouts(self) -> list[_Layout]:
        words = self._documented(self._main)
        dtypes = ["", "float:0..1", *["int64"] * self._has(nn.Embedding)]
        return [_Layout(axis_letters(words), self._dims(words), dtype) for dtype in dtypes if words]

    def _any_layouts(self) -> list[_Layout]:
        """Every axis has another size, so that a layer's complaint tells which it means.

        A model may accept one of these and mean other axes by it, so that they are named only by place.
        """

        def layout(letters: str, *sizes: int, dtype: str = "") -> _Layout:
            dims = [self._free_size(f"dim{axis}", size) for axis, size in enumerate(sizes, 1)]
            return _Layout(letters, ",".join(["B", *dims]), dtype)

        sides = [(size, size) for key in _IMAGE_SIZES if type(size := self._values.get(key)) is int]
        sizes = sides or [(16, 32), (32, 32), (28, 28), (224, 224)] * self._has(nn.Conv2d)
        images = [layout("b???", 7, *size) for size in sizes]
        nodes = _Layout("c.", f"{self._free_size('N', 11)},{self._free_size('dim1', 9)}")
        shapes = [it for key, it in self._values.items() if "shape" in key and type(it) in (list, tuple)]
        shapes = [it[start:] for it in shapes for start in (0, 1) if all(type(size) is int for size in it)]
        # A layer also takes an input that lacks the batch axis, so that one with more axes must come first.
        return [
            *(_Layout("b" + "?" * len(it), ",".join(map(str, ["B", *it]))) for it in shapes if it),
            *[nodes] * any(GRAPH_NAME.fullmatch(name) for name in self._wanted),
            *[layout("b????", 7, 8, 16, 32)] * self._has(nn.Conv3d),
            *images[:1],
            layout("btc", 12, 11),
            layout("b.", 11),
            *[layout("bt", 12, dtype="int64")] * self._has(nn.Embedding),
            *images[1:],
            layout("bct", 7, 128),
            layout("btc.", 12, 7, 11),
            layout("bct.", 7, 12, 11),
        ]

    def _has(self, kind: type) -> bool:
        layers = self._model.modules() if isinstance(self._model, nn.Module) else ()
        return any(isinstance(it, kind) for it in layers)

    def _other_input(self, name: str) -> list[Any]:
        """Its options, in which `{past}` is the main input, and `{future}` what follows it in the series."""
        word, dtype, none = name.rpartition(".")[2], "", ["none"] * ("." not in name)
        options: list[Any]
        if words := compared_values(self._model, name):
            return list(map(Constant, words))
        if number := _NUMBER.fullmatch(word):
            if number["mode"]:
                return [Constant(self._is_training), Constant(not self._is_training), *none]
            stated = [value] if isinstance(value := self._values.get(word), int | float) else []
            usual = [False, True] if number["switch"] else [0.5] if number["fraction"] else [1]
            return [*map(Constant, stated + usual), *none]
        if "cycle" in word and type(self._values.get("cycle")) is int:
            return ["B:int64:0..cycle"]
        if "edge_index" in word:
            return ["2,3*enc_in:int64:0..enc_in" if self.takes_series else "2,E=26:int64:0..7"]
        if word.startswith("adj") or GRAPH_NAME.fullmatch(word):
            options, dtype = ["{nodes},{nodes}:float:0..1", "B,{nodes},{nodes}:float:0..1"], "float:0..1"
        elif "mask" in word:
            masks = ["{shape}:bool", "{shape}:float:0..2:whole", "{shape}:int64:0..2", "B,{steps}:bool"]
            is_of_steps = "pad" in word or not (self.takes_series or "." in name)
            options, dtype = [*none, *masks[3:] * is_of_steps, *masks, "{steps},{steps}:bool"], "bool"
        elif _PER_SAMPLE.fullmatch(word) and not (self.takes_series and none):
            options, dtype = ["B:int64:1..2", "B,1:int64:1..2", "{past}", *none], "int64:0..2"
        elif _TRUTH.match(word) and self.takes_series:
            options = [*none, "{future}", "{past}", "B:int64:0..2"]
        elif MARKS.match(word) or re.search("(?i)time|date", word):
            dtype, marks = "float:0..1", "B,{steps},time_features"
            options = [*none, *(f"{dims}:{dtype}" for dims in ("B,{steps}", marks, "{shape}"))]
            options += [f"{marks}:int64:0..4", "B:int64:0..2"]
        else:
            options = [*none, "{past}"] if self.takes_series else ["{past}", *none]
            options += ["{future}"] * self.takes_series + ["B:int64:0..2", "():int64:1..1"]
        if words := self._documented(name) * (self._is_wide or not self.takes_series):
            said = [f"{self._dims(words)}:{it}" for it in (dtype, "float:0..1", "int64:0..2")]
            options = [*none * self.takes_series, *said, *options]
        if self._is_wide:
            options += ["B,{steps}:float:0..1", "B,{steps}:int64:0..2", "B:float:0..1", "{nodes},{nodes}"]
            width = self._free_size(f"{word}_dim", 9)
            options += [f"B,{width}", f"B,{{steps}},{width}:float:0..1"]
            spans = ["{steps}", *["seq_len+pred_len"] * self.takes_series]  # of times of day and week
            options += [f"B,{span},2:int64:0..7" for span in spans]
            options += ["B,seq_len+pred_len,time_features:float:0..1"] * self.takes_series
            options += ["B,1:int64:0..2", Constant(1), Constant(0.5)]
        return list(dict.fromkeys(options))

    def _dims(self, words: list[str]) -> str:
        """The source's words as sizes: the settings that they name or mean, or else free ones."""
        dims, of_main = [], self._documented(self._main)
        batch = [word for word, letter in zip(of_main, axis_letters(of_main)) if letter == "b"]  # as N may be
        for word, letter in zip(words, axis_letters(words)):
            if letter == "b" or word in batch:
                dims.append("B")
            elif (size := word.rpartition("=")[2].strip()).isdecimal():
                dims.append(size)
            else:
                dims.append(self._of_settings(word) or self._by_meaning(letter) or self._size_called(word))
        return ",".join(dims)

    def _of_settings(self, word: str) -> str:
        """A single letter, such as L, may well be a setting that has nothing to do with the axis."""

        def setting(name: re.Match[str]) -> str:
            is_known = type(self._values.get(name[0])) is int
            return name[0] if is_known else self._by_meaning(axis_letter(name[0])) or "?"

        with suppress(UsageError):
            [dim] = parse_spec("", re.sub(r"[A-Za-z_]\w*", setting, word)).dims or ()
            return dim if len(word) > 1 and names_in(dim) else ""
        return ""

    def _by_meaning(self, letter: str) -> str:
        return {"t": "seq_len", "c": "enc_in"}.get(letter, "") * self.takes_series

    def _free_size(self, label: str, size: int) -> str:
        """A size that a search may change, under a name that no setting has."""
        return f"{label}{'_' * (label in self._values)}={size}"

    def _size_called(self, word: str) -> str:
        if word not in self._free:
            is_side = word.lower() in ("h", "w", "height", "width")
            size = 32 if is_side else _FREE_SIZES[len(self._free) % len(_FREE_SIZES)]
            is_name = word.isidentifier() and word != "_" and not iskeyword(word)
            self._free[word] = self._free_size(word if is_name else f"size{len(self._free)}", size)
        return self._free[word]


def _named_parameters(model: Any) -> list[str]:
    return [name for name, it in forward_parameters(model).items() if it.kind not in VARIADIC]


def _roles(model: Any, required: list[str]) -> dict[str, str]:
    """Which of a forecaster's inputs are the usual four."""
    parameters = _named_parameters(model)
    takes_more = any(it.kind is it.VAR_POSITIONAL for it in forward_parameters(model).values())
    if len(parameters) == 1 and takes_more:
        return dict(zip([*parameters, *list(FORECASTING_INPUTS)[1:]], FORECASTING_INPUTS))  # as x, *args
    if roles := input_roles(model):
        return roles
    names = required if any("." in name for name in required) else parameters
    roles = roles_by_name(sorted(names, key=lambda name: name != _main_of(required or names)), required)
    is_named_otherwise = any(
        re.search(r"mask|\.", name) or GRAPH_NAME.fullmatch(name) or _NUMBER.fullmatch(name)
        for name in required
    )
    is_usual = len(required) == 4 and len(roles) < 4 and roles.get(required[0]) and not is_named_otherwise
    return dict(zip(required, FORECASTING_INPUTS)) if is_usual else roles


def _main_of(names: list[str]) -> str:
    def rank(name: str) -> tuple[bool, bool]:
        word = name.rpartition(".")[2]
        is_other = "mask" in word or any(it.fullmatch(word) for it in (GRAPH_NAME, _PER_SAMPLE, _NUMBER))
        return is_other and word not in ("idx", "input_ids"), "." in name and not _MAIN.fullmatch(word)

    return min(names, key=rank)
