"""Where a model's parameters and multiply-adds are: its modules as blocks, for the overview's bars."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from math import inf, prod
from string import digits

from msgspec import Struct

from shapetrace.analysis.calls import CallTree
from shapetrace.records.schema import Call, Op, Run

_NEARLY_ALL = 0.75  # a module with this share says little, so its parts are listed in its place
_WORTH_OPENING = 0.25
_MAX_BLOCKS = 20
_MAX_DEPTH = 2


class CostBlock(Struct, eq=False):
    """A module with all that is inside it, or several alike in a row, or what a module does itself."""

    paths: list[str]
    parameters: int = 0  # one that is shared counts once, in the first module that has it and ran
    multiply_adds: int = 0
    call: Call | None = None  # its first
    first_op: float = inf
    is_used: bool = False  # it ran, or another module read its parameters
    is_own_part: bool = False
    own: list[str] = []  # the names of the parameters that it holds itself
    shares: list[str] = []  # its own parameters that count in another block
    children: dict[str, "CostBlock"] = {}
    shown: list["CostBlock"] = []  # the parts that are listed below it

    @property
    def kind(self) -> str:
        """Its class, if it ran."""
        return (self.call and self.call.module) or ""

    def down_to(self, path: str) -> Iterator["CostBlock"]:
        """Itself and each block on the way to a module inside it, made if they are missing."""
        yield (block := self)
        for name in path.split(".") if path else ():
            if name not in block.children:
                block.children[name] = CostBlock([f"{block.paths[0]}.{name}".removeprefix(".")])
            yield (block := block.children[name])


def _multiply_adds(run: Run, op: Op) -> int:
    return sum(
        product.factor * prod([run.tensors[tensor].shape[axis] for tensor, axis in product.axes])
        for product in op.multiply_adds
    )


def _module_tree(tree: CallTree, roots: list[Call]) -> CostBlock:
    run, top = tree.run, CostBlock([""])
    by_call: dict[int, int] = {}
    for op in (op for root in roots for op in tree.ops_of(root)):
        count = _multiply_adds(run, op) if op.multiply_adds and not op.error else 0
        by_call[op.call] = by_call.get(op.call, 0) + count
    for call_id, count in by_call.items():
        for block in top.down_to(run.calls[call_id].path):
            block.multiply_adds += count
            block.first_op, block.is_used = min(block.first_op, run.calls[call_id].first_op), True
    ran = {call.path: call for call in reversed(run.calls) if call.path}
    for path, call in ran.items():
        *_, block = top.down_to(path)
        block.call = call
    read = {tensor.label for tensor in run.tensors if tensor.kind == "parameter"}
    for parameter in run.parameters:
        name, *aliases = sorted(parameter.names, key=lambda path: path.rpartition(".")[0] not in ran)
        count, is_read = prod(parameter.shape), not read.isdisjoint(parameter.names)
        for block in top.down_to(name.rpartition(".")[0]):
            block.parameters += count
            block.is_used |= is_read
        block.own.append(name.rpartition(".")[2])
        for alias in aliases:
            *_, block = top.down_to(alias.rpartition(".")[0])
            block.shares.append(name)
    return top


def _together(blocks: list[CostBlock]) -> CostBlock:
    """Repeats as one block, whose parts are those of all of them."""
    first = blocks[0]
    if len(blocks) == 1:
        return first
    names = dict.fromkeys(name for block in blocks for name in block.children)
    return CostBlock(
        [path for block in blocks for path in block.paths],
        sum([block.parameters for block in blocks]),
        sum([block.multiply_adds for block in blocks]),
        first.call,
        first.first_op,
        first.is_used,
        own=first.own,
        shares=list(dict.fromkeys(name for block in blocks for name in block.shares)),
        children={
            name: _together([block.children[name] for block in blocks if name in block.children])
            for name in names
        },
    )


def _has_a_row(block: CostBlock) -> bool:
    """A module that never ran, but whose weights its parent read, is part of what the parent does."""
    if block.first_op == inf:
        return block.parameters > 0 and not block.is_used
    return bool(block.parameters or block.multiply_adds or block.shares)


def _parts(block: CostBlock) -> list[CostBlock]:
    """In the order run. They add up to the block, and a list of modules is replaced by its members."""

    def likeness(child: tuple[str, CostBlock]) -> object:
        """Equal for repeats: members of a list, or modules such as `block1` and `block2` that have parts."""
        name, part = child
        stem = name.rstrip(digits) if name.isdecimal() or part.children else name
        return stem, part.parameters, part.multiply_adds, part.kind

    children = sorted(block.children.items(), key=lambda child: child[1].first_op)
    parts: list[CostBlock] = []
    for _, group in groupby([child for child in children if _has_a_row(child[1])], likeness):
        part = _together(alike := [child for _, child in group])
        parts += _parts(part) if part.is_used and part.call is None and len(alike) == 1 else [part]
    parameters = block.parameters - sum([part.parameters for part in parts])
    multiply_adds = block.multiply_adds - sum([part.multiply_adds for part in parts])
    if parameters or multiply_adds:
        own = block.own + [name for name, child in children if child.parameters and not _has_a_row(child)]
        parts.append(
            CostBlock(block.paths, parameters, multiply_adds, is_used=True, is_own_part=True, own=own)
        )
    return parts


def blocks_of(tree: CallTree, roots: list[Call], focus: str = "") -> CostBlock:
    """The model, or the module at `focus`. Its `shown` blocks, and theirs, each add up to their parent."""
    *_, whole = _module_tree(tree, roots).down_to(focus)

    def share(block: CostBlock) -> float:
        return max(
            block.parameters / (whole.parameters or 1), block.multiply_adds / (whole.multiply_adds or 1)
        )

    def opened(block: CostBlock) -> list[CostBlock]:
        parts = _parts(block) if block.is_used else []
        return [] if all(part.is_own_part for part in parts) else parts

    def main_parts(block: CostBlock) -> Iterator[CostBlock]:
        parts = opened(block)
        kinds = Counter(part.kind for part in parts)
        for part in parts:
            # The largest of several stages is still to be seen beside the others.
            is_stage = part.paths[0][-1:].isdecimal() and kinds[part.kind] > 1
            is_alone = len(part.paths) == 1 and not is_stage
            inner = list(main_parts(part)) if is_alone and share(part) >= _NEARLY_ALL else []
            yield from inner or [part]

    level = whole.shown = list(main_parts(whole))
    count = len(level)
    for _ in range(_MAX_DEPTH):
        for block in sorted(level, key=share, reverse=True):
            parts = opened(block) if share(block) >= _WORTH_OPENING else []
            if 1 < len(parts) <= _MAX_BLOCKS - count:
                block.shown, count = parts, count + len(parts)
        level = [part for block in level for part in block.shown]
    return whole
