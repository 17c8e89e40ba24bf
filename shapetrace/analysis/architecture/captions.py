"""What a component's box says, in no language yet, and which colour it has."""

import re
from collections.abc import Mapping
from functools import reduce
from typing import Any, Literal, NamedTuple, TypeVar

from shapetrace.analysis.architecture.building import sign_of
from shapetrace.analysis.architecture.components import Component, ComponentRun, naming_call
from shapetrace.analysis.architecture.skeleton import MOVES, Skeleton, plain_name
from shapetrace.analysis.calls import has_own_class, ops_in
from shapetrace.analysis.ideas import Idea
from shapetrace.analysis.phrases import Phrase, axis_name, catalogue_file, phrase
from shapetrace.ops import BoundOp
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Call, Op, Run

BoxRole = Literal[
    "embedding", "attention", "feed_forward", "layer", "norm", "signal", "resampling", "gate", "formula",
    "module", "failed", "join", "end",
]  # fmt: skip
CaptionText = Phrase | str | tuple[Phrase | str, ...]
"""A tuple is a list of several."""
_Words = TypeVar("_Words", bound=CaptionText)

_IDEA_ROLES: dict[str, BoxRole] = {
    "attention": "attention", "feed_forward": "feed_forward", "embedding": "embedding", "norm": "norm",
    "decomposition": "signal", "frequency": "signal", "routing": "gate", "gate": "gate", "mixing": "layer",
    "recurrence": "layer", "resampling": "resampling", "layout": "resampling",
}  # fmt: skip
_FAMILY_ROLES: dict[str, BoxRole] = {
    "attention": "attention", "embedding": "embedding", "norm": "norm", "fft": "signal", "pool": "resampling",
    "interpolate": "resampling", "unfold": "resampling",
}  # fmt: skip
_PLAIN_MODULES: dict[BoxRole, set[BoxRole]] = {
    "embedding": {"embedding"}, "norm": {"norm"}, "signal": {"signal"},
    "attention": {"attention", "layer", "embedding"},
}  # fmt: skip
"""A folded module has the colour of a role, if it holds that and nothing but these."""
_TELLING_FAMILIES = (
    "attention",
    "fft",
    "topk",
    "sort",
    "softmax",
    "matmul",
    "cumulative",
    "scatter",
    "reduce",
)
_SPELLING = re.compile(
    r"^(adaptive|native|fft|linalg|einops|special)[_.]|\dd(_with_indices)?$|_cell$|^r(?=sub|add|mul|div|pow)"
)
_SYNONYMS = {
    "bmm": "matmul", "mm": "matmul", "baddbmm": "matmul", "addmm": "matmul",
    "rfft": "fft", "irfft": "ifft", "scaled_dot_product_attention": "attention", "rnn_tanh": "rnn",
    "rnn_relu": "rnn", "stack": "cat", "truediv": "div",
}  # fmt: skip
_ACTIVATIONS = {
    name.lower(): name for name in ("ReLU", "ReLU6", "GELU", "SiLU", "ELU", "SELU", "PReLU", "GLU")
}
_WITH_WEIGHTS = {"+": "figure.add", "×": "figure.scale", "‖": "figure.attach"}
_SETTINGS = {"conv": ("stride", "dilation", "groups"), "recurrent": ("num_layers", "bidirectional")}
_MAX_SIZE_NAME = 20
_MAX_LISTED = 3
_MAX_UNTOLD = 8  # ops of a module whose box is named after just one of them


class Caption(NamedTuple):
    """The colour and words of a box or frame."""

    role: BoxRole
    title: CaptionText
    details: tuple[CaptionText, ...] = ()
    width_before: str = ""  # of the last axis, if a detail says how that changes
    alternatives: tuple[Phrase, ...] = ()  # "or …", for the repeats of which the title is not true


def short_size(run: Run, tensor: int, axis: int) -> str:
    """An axis's name if it is plainer than its number: `d_model`, but 56 for `(height+3)//4`."""
    name = axis_name(run, tensor, axis, _MAX_SIZE_NAME)
    return name if name and not re.search(r"//|_\d", name) else str(run.tensors[tensor].shape[axis])


def _name_of(call: Call) -> str:
    if call.module and call.path and not has_own_class(call):
        return _last_name(call.path)
    return call.module or re.sub(r"\.(forward|__call__)$", "", call.name).rpartition(".")[2].lstrip("_")


def _last_name(path: str) -> str:
    """`encoder.layers.3` is `layers.3`, and `head.fc.weight` is `fc.weight`."""
    return re.sub(r".*\.(?=\D)(?!weight|bias)", "", path)


def _end_name(name: str) -> Phrase | str:
    """An output may be known only by its place, as "[0]", or not even by that."""
    return phrase("figure.output", place=name) if name[:1] in ("", "[") else name


def _listed(words: CaptionText) -> tuple[Phrase | str, ...]:
    return words if isinstance(words, tuple) else (words,)


def _shortened(words: list[_Words]) -> tuple[_Words | str, ...]:
    distinct = list(dict.fromkeys(words))
    return (*distinct[:_MAX_LISTED], "…") if len(distinct) > _MAX_LISTED else tuple(distinct)


def _most_telling(captions: list[Caption]) -> list[Caption]:
    """Those of ideas and layers, or failing those whatever is there."""
    for minor in (("norm", "formula", "join"), ("join",)):
        if major := [caption for caption in captions if caption.role not in minor]:
            return major
    return captions


def _names(captions: list[Caption]) -> list[Phrase | str]:
    return [name for each in captions for name in (*_listed(each.title), *each.alternatives) if name != "…"]


def _true_of_all(repeats: list[Caption]) -> Caption:
    """One caption for several repeats: with each of their titles, and the details that they share."""
    first = repeats[0]
    shared = [detail for detail in first.details if all(detail in each.details for each in repeats)]
    width_before = first.width_before if shared[:1] == list(first.details[:1]) else ""
    titles = _shortened([name for each in repeats for name in _listed(each.title)])
    if isinstance(first.title, tuple):  # a list of ops, of which each repeat may have its own
        return Caption(first.role, titles, tuple(shared), width_before)
    others = [phrase("figure.or", name=title) for title in titles[1:]]
    return Caption(first.role, first.title, (*others, *shared), width_before, tuple(others))


def _shared_name(one: Phrase, other: Phrase) -> Phrase:
    """Of two attentions. A name is a key such as `name_causal_self`, or a scope around such a name."""
    if one.fields and one.key == other.key:
        return phrase(one.key, name=_shared_name(one["name"], other["name"]))
    if one.fields or other.fields:
        return _shared_name(*(name["name"] if name.fields else name for name in (one, other)))
    return phrase("_".join(word for word in one.key.split("_") if word in other.key.split("_")))


def _labels(component: Component) -> list[Phrase]:
    """Of its repeats' ideas. Attentions that differ have one, with the words that hold for all of them."""
    ideas = [each.idea for each in component.occurrences if each.idea]
    labels = list(dict.fromkeys(idea.label for idea in ideas))
    if labels[1:] and all(idea.kind == "attention" for idea in ideas):
        return [phrase(labels[0].key, name=reduce(_shared_name, (label["name"] for label in labels)))]
    return labels


def _einsum_kind(op: Op) -> str:
    """The plainer op that does the same."""
    if op.action is None:
        return "einsum"
    if op.action.removes_an_axis:
        return "matmul" if op.inputs[1:] else "sum"
    return "mul" if op.inputs[1:] else "rearrange"


def _is_depthwise(arguments: Mapping[str, Any]) -> bool:
    return "weight" in arguments and arguments["weight"].shape[1] == 1 < arguments.get("groups", 1)


def _setting(arguments: Mapping[str, Any], name: str) -> str:
    """As text. "1" goes without saying."""
    value = arguments.get(name, 1)
    if name == "bidirectional":
        return "2" if value is True else "1"
    sizes = value if isinstance(value, list | tuple) else [value]
    return "×".join(map(str, sizes if len(set(sizes)) > 1 else sizes[:1]))


class Captions:
    """Words each component when a figure first draws it. A detail is given only if true of every repeat."""

    def __init__(self, skeleton: Skeleton) -> None:
        self.skeleton, self.run = skeleton, skeleton.run
        self._shapes: dict[int, list[str]] = {}
        self._known: dict[Component, Caption] = {}

    def of(self, component: Component) -> Caption:
        if component not in self._known:
            caption, error = self._caption(component), self.run.error
            has_failed = error is not None and error.op in component.ops
            self._known[component] = caption._replace(role="failed") if has_failed else caption
        return self._known[component]

    def shape_of(self, tensor: int) -> list[str]:
        if tensor not in self._shapes:
            axes = range(len(self.run.tensors[tensor].shape))
            self._shapes[tensor] = [short_size(self.run, tensor, axis) for axis in axes]
        return self._shapes[tensor]

    def _caption(self, component: Component) -> Caption:
        ops, skeleton = component.first.ops, self.skeleton
        if component.is_end:
            names = [_end_name(skeleton.ends[node].name) for node in ops]
            return Caption("end", names[0], _shortened(names[1:]))
        if component.form == "join":
            return Caption("join", sign_of(skeleton, ops[0]) or "")
        if component.children:
            return self._of_parent(component)
        unlike = list({self._signature(each): each for each in component.occurrences}.values())
        if len(_labels(component)) > 1 or not all(each.idea for each in component.occurrences):
            unlike = [each._replace(idea=None) for each in unlike]
        settings = self._settings(component)
        return _true_of_all([self._of_leaf(component, occurrence, settings) for occurrence in unlike])

    def _signature(self, occurrence: ComponentRun) -> tuple[object, ...]:
        """Equal for repeats that get the same caption."""
        op = self.run.ops[occurrence.ops[0]]
        names = [self.run.ops[each].name for each in occurrence.ops]
        shapes = [self.run.tensors[tensor].shape for tensor in op.inputs + op.outputs]
        may_name_weights = self.skeleton.families[op.id] not in ("linear", "conv", "norm")
        weights = self.skeleton.weights.get(op.id) if may_name_weights else None
        return *names, *shapes, weights, *(call.module for call in occurrence.calls)

    def _settings(self, leaf: Component) -> tuple[CaptionText, ...]:
        """Of a convolution or recurrent layer. Where repeats differ they are listed: "dilation 1 / 2 / 4"."""
        ops = [self.run.ops[each.ops[0]] for each in leaf.occurrences]
        names = _SETTINGS.get(self.skeleton.families[ops[0].id], ())
        repeats = [BoundOp(self.run, op).arguments for op in ops if names and op.error is None]
        found = []
        for name in names:
            values = list(dict.fromkeys(_setting(arguments, name) for arguments in repeats))
            if len(values) > _MAX_LISTED + 2:
                values[_MAX_LISTED:-1] = ["…"]
            if set(values) - {"1"} and not (name == "groups" and all(map(_is_depthwise, repeats))):
                found.append(phrase(f"figure.{name}", size=" / ".join(values)))
        return tuple(found)

    def _of_idea(self, component: Component, idea: Idea) -> Caption:
        role = _IDEA_ROLES.get(idea.role, "formula")
        role = "formula" if role == "layer" and not self.skeleton.has_weights(idea.ops) else role
        title, *others = _labels(component)
        return Caption(role, title, alternatives=tuple(phrase("figure.or", name=label) for label in others))

    def _of_parent(self, component: Component) -> Caption:
        if idea := component.first.idea:
            return self._of_idea(component, idea)._replace(details=self._ideas_within(component))
        parts = self._contents(component)
        found = [self.of(part) for part in parts]
        inside = _most_telling(found)
        roles = {caption.role for caption in inside}
        is_block = "attention" in roles and any(caption.role == "join" for caption in found)
        plain = [role for role, among in _PLAIN_MODULES.items() if role in roles and roles <= among]
        role: BoxRole = plain[0] if plain and not is_block else "module"
        in_all = _names([self.of(part) for part in parts if not part.is_partial_in(component)])
        names = [name if name in in_all else phrase("figure.in_some", name=name) for name in _names(inside)]
        if len(inside) < sum(caption.role not in ("norm", "join") for caption in found):
            names.append("…")  # what it computes without weights may matter as much
        if call := naming_call(component.first):
            name = re.sub(r"\.\d+$", "", _name_of(call)) if component.occurrences[1:] else _name_of(call)
            return Caption(role, name, _shortened(names))
        is_cut = len(names) > _MAX_LISTED or len(names) == 1 < len(parts)  # "resize" is not "resize and add"
        return Caption(role, (*names[:2], "…") if is_cut else tuple(names))

    def _ideas_within(self, component: Component) -> tuple[CaptionText, ...]:
        """Those that every repeat has. Sizes are given only if there is just one."""
        count = len(component.occurrences)
        inner = [part for part in component.walk() if len(part.occurrences) >= count][1:]
        ideas = [(idea, _labels(part)) for part in inner if (idea := part.first.idea)]
        named = [(idea, labels[0]) for idea, labels in ideas if idea.role != "activation" and not labels[1:]]
        is_only_one = count == len(named) == 1 and named[0][0].role == "decomposition"
        return _shortened([idea.title if is_only_one else label for idea, label in named])

    def _contents(self, component: Component) -> list[Component]:
        """The ideas and the other leaves inside."""
        found: list[Component] = []
        waiting = component.children[::-1]
        while waiting:
            if (part := waiting.pop()).children and not part.first.idea:
                waiting += reversed(part.children)
            else:
                found.append(part)
        return found

    def _of_leaf(
        self, component: Component, occurrence: ComponentRun, settings: tuple[CaptionText, ...]
    ) -> Caption:
        ops = [self.run.ops[op] for op in occurrence.ops]
        idea, call = occurrence.idea, naming_call(occurrence)
        if idea and idea.role == "embedding" and len(ops) == 1 and sign_of(self.skeleton, ops[0].id) == "+":
            return Caption("embedding", phrase("figure.added", name=idea.label))
        if component.form == "formula" and idea:
            return self._of_idea(component, idea)
        if component.form == "formula" and (ops[1:] or (call and ops[0].id not in self.skeleton.weights)):
            return self._of_formula(ops, call)
        own = self._of_op(ops[0])
        if component.form == "formula" and call and has_own_class(call) and len(ops_in(call)) > _MAX_UNTOLD:
            return Caption(own.role, _name_of(call), (own.title,))  # it did more with its weights than that
        own = own._replace(details=own.details + settings)
        covered = idea.ops if idea else (ops[0].id,)
        following = self._following([op for op in ops if op.id not in covered])
        if idea:
            is_conv = self.skeleton.families[ops[0].id] == "conv"
            kernel = (own.title,) if is_conv or idea.kind == "subpixel_upsampling" else ()
            details = kernel + own.details if component.form == "layer" else ()
            own = self._of_idea(component, idea)._replace(details=details, width_before=own.width_before)
        if own.role == "embedding" and (idea is None or idea.kind == "embedding"):
            # Its module's name says what it embeds.
            following = (*filter(None, [_last_name(self.run.calls[ops[0].call].path)]), *following)
        return own._replace(details=own.details + following)

    def _following(self, ops: list[Op]) -> tuple[CaptionText, ...]:
        """The norms and activations after a layer. One written by hand has no name of its own."""
        families = self.skeleton.families
        unweighted = {families[op.id] for op in ops if op.id not in self.skeleton.weights}
        if "elementwise" in unweighted:
            return (
                *(self._op_words(op) for op in ops if families[op.id] == "norm"),
                phrase("figure.activation"),
            )
        return tuple(self._op_words(op) for op in ops if families[op.id] in ("norm", "activation", "dropout"))

    def _op_words(self, op: Op) -> Phrase | str:
        if self.skeleton.is_noise(op):
            return phrase("figure.noise")
        name = _SPELLING.sub("", plain_name(op))
        name = _einsum_kind(op) if name == "einsum" else _SYNONYMS.get(name, name)
        is_worded = name in catalogue_file("en", "figure.toml")["figure_op"]
        return phrase(f"figure_op.{name}") if is_worded else _ACTIVATIONS.get(name, name)

    def _of_formula(self, ops: list[Op], call: Call | None) -> Caption:
        families = self.skeleton.families
        telling = [op for op in ops if families[op.id] in _TELLING_FAMILIES]
        names = _shortened([self._op_words(op) for op in ops])
        if "…" in names and telling:
            names = _shortened([*map(self._op_words, telling), "…"])
        role: BoxRole = "signal" if any(families[op.id] == "fft" for op in ops) else "formula"
        if role == "formula" and any(op.id in self.skeleton.weights for op in ops):
            role = "layer"
        return Caption(role, _name_of(call), names) if call else Caption(role, names)

    def _of_op(self, op: Op) -> Caption:
        family, weights = self.skeleton.families[op.id], self.skeleton.weights.get(op.id)
        role = _FAMILY_ROLES.get(family, "layer" if weights else "formula")
        if op.error is None and family == "conv":
            return Caption(role, self._convolution_words(op))
        if op.error is None and weights and self._is_linear_layer(op):
            return self._of_linear(op)
        if weights and family not in (*_FAMILY_ROLES, "recurrent", "activation"):
            names = _shortened([_last_name(path) for path in sorted(weights)])
            title = _WITH_WEIGHTS.get(sign_of(self.skeleton, op.id) or "")
            title = title if self.skeleton.feeds[op.id] else "figure.learned"
            return Caption(role, phrase(title) if title else self._op_words(op), names)
        return Caption(role, self._op_words(op))

    def _is_linear_layer(self, op: Op) -> bool:
        """A product by a parameter is one, but not one by a graph or a kernel that is computed from some."""

        def is_stored(id: int) -> bool:
            tensor = self.run.tensors[id]
            if tensor.op is None:
                return tensor.kind == "parameter"
            maker = self.run.ops[tensor.op]
            return family_of(self.run, maker) in MOVES and len(maker.reads) == 1 and is_stored(maker.reads[0])

        family = self.skeleton.families[op.id]
        sums = family == "matmul" and (op.action is None or op.action.removes_an_axis)
        return family == "linear" or (sums and any(map(is_stored, op.reads)))

    def _of_linear(self, op: Op) -> Caption:
        """With `seq_len → pred_len`, if it works on the last axis alone."""
        tensors, result, title = self.run.tensors, op.outputs[0], phrase("figure.linear")
        read = [feed.tensor for feed in self.skeleton.feeds[op.id] if feed.tensor is not None]
        before, after = tensors[read[0]].shape if len(read) == 1 else (), tensors[result].shape
        # A square matrix on the left keeps the shape too, but mixes another axis.
        links = dict(zip(op.inputs, op.action.links)) if op.action else {}
        if (
            not before
            or not after
            or before[:-1] != after[:-1]
            or links.get(read[0], (None,))[-1] is not None
        ):
            return Caption("layer", title)
        old, new = (short_size(self.run, tensor, -1) for tensor in (read[0], result))
        return Caption("layer", title, (f"{old} → {new}",), old)

    def _convolution_words(self, op: Op) -> Phrase | str:
        arguments = BoundOp(self.run, op).arguments
        if "weight" not in arguments:
            return self._op_words(op)
        kernel = arguments["weight"].shape[2:]
        kind = "transposed" if "transpose" in op.name else "depthwise" if _is_depthwise(arguments) else "conv"
        return phrase(f"figure.{kind}{'_1d' * (len(kernel) == 1)}", kernel="×".join(map(str, kernel)))
