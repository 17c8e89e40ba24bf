"""Builds the tree of components from a run's calls and ideas."""

import re
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache

from shapetrace.analysis.architecture.components import Component, ComponentKind, ComponentRun, around
from shapetrace.analysis.architecture.repeats import RepeatFolder
from shapetrace.analysis.architecture.skeleton import MOVES, Skeleton, plain_name
from shapetrace.analysis.calls import CallTree, has_own_class, ops_in
from shapetrace.analysis.ideas import Idea
from shapetrace.records.schema import Call, Op

JOINS = {"add": "+", "sub": "−", "mul": "×", "cat": "‖", "stack": "‖"}
"""The sign for each op, or family of ops, that joins paths."""

MAX_CHILDREN = 26  # with the inputs and outputs, they fit in a figure
_GROUP_SIZE = 6
_MAX_DEPTH = 48  # only recursion goes deeper
_FEW_OPS = 12  # a run with no more than this has a box for each
_OWN_BOX = ("pool", "interpolate", "unfold", "attention", "recurrent", "embedding", "conv", "linear")
# Ideas that a figure shows better by their parts: as a ⊕, as "max pool", as a loop.
_SEEN_THROUGH = frozenset({
    "residual", "skip", "split_heads", "merge_heads", "downsampling", "upsampling", "head", "tied_output",
    "recurrence", "channels_into_batch", "recombination", "learned_tokens",
})  # fmt: skip
_NORMS_OF_A_LAYER = ("batch_norm", "group_norm", "instance_norm")


def sign_of(skeleton: Skeleton, op: int) -> str | None:
    return JOINS.get(skeleton.families[op]) or JOINS.get(plain_name(skeleton.run.ops[op]))


@lru_cache(maxsize=4096)
def _attribute(path: str) -> tuple[str, bool]:
    """`layers` for `encoder.layers.3`, and `block` for `block3`; and whether the name was numbered."""
    name = re.sub(r"(^|\.)\d+(?=\.|$)", "", path).rpartition(".")[2]
    stem = re.sub(r"\d.*", "", name)
    return stem, stem != name


def _is_only_a_detail(step: Call, made: Component, caller: Call) -> bool:
    """Whether a call's parts had better be its caller's, as with a lambda or a module's main method."""
    if step.module:
        return False
    runs_modules = any(call.module for child in made.children for call in child.first.calls)
    return step.name.endswith(">") or (runs_modules and 3 * len(ops_in(step)) > 2 * len(ops_in(caller)))


def _is_flat_container(child: Component) -> bool:
    is_container = child.form == "call" and not any(map(has_own_class, child.first.calls))
    is_flat = not child.repeats and not any(part.children for part in child.children)
    return is_container and is_flat and bool(child.first.calls[-1].module)


def _in_place_of(wrapper: Component) -> Component:
    """The only child of a wrapper. It takes over the wrapper's calls and idea, unless it repeats."""
    [only] = wrapper.children
    if not only.repeats:
        pairs = zip(wrapper.occurrences, only.occurrences)
        only.occurrences = [
            ComponentRun(outer.ops, outer.calls + own.calls, outer.idea or own.idea) for outer, own in pairs
        ]
        only.counts = wrapper.counts
        only.form = "idea" if wrapper.first.idea and only.children else only.form
    return only


def _without_wrappers(component: Component) -> Component:
    """Replaces each parent of one child by that child. Done last: another repeat may have more children."""
    children = component.children = [_without_wrappers(child) for child in component.children]
    if len(children) != 1 or (children[0].repeats and (component.repeats or component.first.idea)):
        return component
    return _in_place_of(component)


class TreeBuilder:
    """Makes the root component for an `Architecture`: calls first, then ideas, then boxes and repeats."""

    def __init__(self, tree: CallTree, skeleton: Skeleton) -> None:
        self.tree, self.skeleton, self.run = tree, skeleton, tree.run
        self._op_keys: dict[int, Hashable] = {}
        self._repeats = RepeatFolder(skeleton, self._op_keys)
        self._ops_of: dict[Idea, list[int]] = {}
        self._keys: dict[Hashable, int] = {}

    def build(self, roots: list[Call], ideas: Iterable[Idea]) -> Component:
        root = around("group", None, [made for call in roots if (made := self._of_call(call, 0))])
        self._place(root, list(self._drawable(ideas)))
        return _without_wrappers(self._tidied(root))

    def _key(self, *parts: Hashable) -> int:
        return self._keys.setdefault(parts, len(self._keys))

    def _of_op(self, op: Op) -> Component:
        family, has_weights = self.skeleton.families[op.id], op.id in self.skeleton.weights
        form: ComponentKind = (
            "layer" if (has_weights and family != "elementwise") or family in _OWN_BOX else "formula"
        )
        if family in ("norm", "activation", "dropout"):
            form = "norm" if family == "norm" else "activation"
        kernels = (
            [self.run.tensors[tensor].shape[2:] for tensor in op.inputs[1:2]] if family == "conv" else ()
        )
        self._op_keys[op.id] = None if family in MOVES else self._key(op.name, op.span, *kernels)
        return Component(form, self._key(op.name, op.span), [ComponentRun([op.id])])

    def _of_call(self, call: Call, depth: int) -> Component | None:
        children = []
        for step in self.tree.invocations[call.id] if depth < _MAX_DEPTH else self.tree.ops_of(call):
            if isinstance(step, Op):
                if step.id in self.skeleton.families:
                    children.append(self._of_op(step))
            elif child := self._of_call(step, depth + 1):
                children += child.children if _is_only_a_detail(step, child, call) else [child]
        if not children:
            return None
        ops = [op for child in children for op in child.first.ops]
        # `block1` and `block2` may be repeats, though each has a line of its own.
        name, is_numbered = _attribute(call.path)
        span = None if is_numbered and call.module and call.kind == "code" else call.span
        key = self._key(call.name, call.module, name, span)  # subclasses may share a `forward`
        return Component("call", key, [ComponentRun(ops, (call,))], children)

    def _drawable(self, ideas: Iterable[Idea]) -> Iterator[Idea]:
        """The outermost of these ideas and their children that can stand as one box."""
        for idea in ideas:
            ops = sorted(op for op in idea.ops if op in self.skeleton.families)
            if idea.kind == "position_embedding" and len(ops) > 1 and sign_of(self.skeleton, ops[-1]) == "+":
                ops.pop()  # the table is looked up beside the path, and joins it at a ⊕
            is_seen_through = idea.kind in _SEEN_THROUGH or self._is_half_a_gate(idea, ops)
            if ops and not is_seen_through and self._can_stand_alone(idea, ops):
                self._ops_of[idea] = ops
                yield idea
            else:
                yield from self._drawable(idea.children)

    def _is_half_a_gate(self, idea: Idea, ops: list[int]) -> bool:
        """Whether a box would hide one activation of `tanh(a) * sigmoid(b)`, or one that has other uses."""
        if idea.kind != "gate" or len(ops) != 2:
            return False
        families = [self.skeleton.families.get(factor) for factor in self.skeleton.sources_of(ops[1])]
        return families == ["activation"] * 2 or len(self.skeleton.users[ops[0]]) > 1

    def _can_stand_alone(self, idea: Idea, ops: list[int]) -> bool:
        """Whether an idea can be one box: no other op needs it midway, and it splits no recurrence."""
        if idea.parent and idea.parent.kind == "recurrence":
            return sum(op in self.skeleton.families for op in range(ops[0], ops[-1])) == len(ops) - 1
        return not self.skeleton.is_used_midway(ops)

    def _place(self, parent: Component, ideas: list[Idea]) -> None:
        """Gather each idea's children into one. A call that an idea cuts through gives up its own."""
        if not ideas:
            return
        idea_at = {op: idea for idea in ideas for op in self._ops_of[idea]}
        members: dict[Idea, list[Component]] = {}
        waiting, parent.children = parent.children[::-1], []
        while waiting:
            child = waiting.pop()
            ops = child.first.ops
            touched = dict.fromkeys(map(idea_at.get, ops))
            inner = [idea for idea in touched if idea]
            spans = (self._ops_of[idea] for idea in inner)
            if not inner or (child.children and all(ops[0] <= s[0] and s[-1] <= ops[-1] for s in spans)):
                self._place(child, inner)
                parent.children.append(child)
            elif len(touched) > 1:
                waiting += reversed(child.children)
            else:
                idea = inner[0]
                members.setdefault(idea, []).append(child)
                if ops[-1] == self._ops_of[idea][-1]:
                    parent.children.append(around("idea", self._key(idea.kind), members.pop(idea), idea))
                    self._place(parent.children[-1], list(self._drawable(idea.children)))

    def _tidied(self, component: Component) -> Component:
        """With its children fused and folded. If only one leaf is left, that takes its place."""
        if not component.children:
            return component
        children = self._unpacked([self._tidied(child) for child in component.children])
        own = component.first
        if own.idea and own.idea.role in ("activation", "norm") and len(children) > 1:
            return Component("norm" if own.idea.role == "norm" else "activation", component.key, [own])
        if len(children) > 1:
            children = self._repeats.folded(self._fused(children))
            if len(children) > MAX_CHILDREN:  # a loop in which sizes change says more than arbitrary groups
                children = self._grouped(self._repeats.folded(children, at_any_size=True))
        [only, *others] = component.children = children
        if others or only.children or (only.repeats and own.idea):
            return component
        if not own.idea:
            only.key = self._key(component.key, only.key)
        elif len(own.ops) > 1 or self._op_keys[own.ops[0]] is None:
            only.key = component.key  # a single op keeps its key, whatever idea was seen in it
        return _in_place_of(component)

    def _unpacked(self, children: list[Component]) -> list[Component]:
        """With the layers of each short `Sequential` in its place."""
        parts = [child.children if _is_flat_container(child) else [child] for child in children]
        if sum(map(len, parts)) > _FEW_OPS:
            return children
        for layers in parts:
            if len(layers) > 1:
                # All containers call their layers from one line, yet those of unlike ones are no repeats.
                container = self._key(*(layer.key for layer in layers))
                for layer in layers:
                    layer.key = self._key(container, layer.key)
        return [layer for layers in parts for layer in layers]

    def _grouped(self, children: list[Component]) -> list[Component]:
        while len(children) > MAX_CHILDREN:
            chunks = [children[at : at + _GROUP_SIZE] for at in range(0, len(children), _GROUP_SIZE)]
            children = [around("group", chunk[0].key, chunk) if chunk[1:] else chunk[0] for chunk in chunks]
        return children

    def _fused(self, siblings: list[Component]) -> list[Component]:
        """Joins each small box to the one before it, where a paper would draw the two as one."""
        fused: list[Component] = []
        known: set[int] = set()  # the ops of the last formula, and their sources
        for child in siblings:
            last = fused[-1] if fused and not fused[-1].children and not fused[-1].repeats else None
            if child.children or child.repeats:
                fused.append(child)
                continue
            ops = child.first.ops
            sources = set().union(*map(self.skeleton.sources_of, ops)).difference(ops)
            is_open = last is not None and last.form == "formula" and self._is_nameless(last)
            if self._is_join(child, sources) and not (is_open and sources <= known):
                child.form = "join"
            extends = is_open and child.form in ("formula", "activation") and self._is_nameless(child)
            if last and ((extends and sources & known) or self._follows(last, child, sources)):
                last.first.ops.extend(ops)
                last.occurrences = [ComponentRun(last.first.ops, (), last.first.idea)]
                last.key = last.key if extends or last.form == "join" else self._key(last.key, child.key)
            else:
                child.occurrences = [child.first._replace(ops=list(ops))]
                fused.append(child)
                known = set()
            known.update(ops, sources)
        return fused

    def _is_nameless(self, leaf: Component) -> bool:
        is_named = leaf.first.idea or any(call.module for call in leaf.first.calls if call.kind == "code")
        is_named = is_named or self.skeleton.is_noise(self.run.ops[leaf.first.ops[0]])
        return not is_named and len(self.skeleton.families) > _FEW_OPS

    def _is_join(self, leaf: Component, sources: set[int]) -> bool:
        [op, *others] = leaf.first.ops
        return leaf.form == "formula" and not others and len(sources) > 1 and bool(sign_of(self.skeleton, op))

    def _follows(self, last: Component, child: Component, sources: set[int]) -> bool:
        """Whether `child` only finishes what `last` began, as a bias, a batch norm or an activation does."""
        skeleton, end, start = self.skeleton, last.first.ops[-1], child.first.ops[0]
        if end not in sources or not set(skeleton.users[end]) <= set(child.first.ops):
            return False
        if "join" in (last.form, child.form):
            is_same = last.form == child.form and sign_of(skeleton, end) == sign_of(skeleton, start) == "+"
            return is_same and self.run.ops[end].visit == self.run.ops[start].visit
        has_weights = last.form == "layer" and last.first.ops[0] in skeleton.weights
        if len(sources) > 1 or not (has_weights or last.form == "norm"):
            return False
        if child.form == "formula":
            return (
                child.first.ops == [start]
                and start in skeleton.weights
                and skeleton.families[end] == "matmul"
            )
        is_norm = has_weights and self.run.ops[start].name.endswith(_NORMS_OF_A_LAYER)
        return child.form == "activation" or (child.form == "norm" and is_norm)
