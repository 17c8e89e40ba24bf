"""One op as its rule sees it, and what the rule says about it."""

import ast
import contextlib
from collections.abc import Callable, Hashable, Sequence
from types import FrameType
from typing import Any

import torch
from torch.nn.modules.conv import _ConvNd

from shapetrace.capture.axes import loops, sites
from shapetrace.capture.axes.algebra.equations import Equations
from shapetrace.capture.axes.algebra.polynomials import ONE, Expr, constant, unknown
from shapetrace.capture.axes.algebra.rounding import never_negative
from shapetrace.capture.axes.arguments import plain_ints, written_for
from shapetrace.capture.axes.built import Axes, notes_on
from shapetrace.capture.axes.callers import Part, part_of
from shapetrace.capture.axes.evaluation import Ratio, Unreadable, is_plain
from shapetrace.capture.axes.reader import Reader
from shapetrace.capture.axes.sizes import Size
from shapetrace.records.schema import Family

Place = tuple[int, int]
"""An operand's position among the op's tensors, and one of its axes."""
Links = tuple[int | None, ...]
Result = tuple[Expr | None, ...] | list[Any] | None
"""The axes of every output, or a list of them per output. None stands for a size that depends on the data."""

SAME: list[Links] = [tuple(range(rank)) for rank in range(65)]
"""By rank, the links of an operand whose axes all stay where they are."""


class Step:
    __slots__ = (
        "_all_fixed", "_attributes", "_equations", "_frame", "_growths", "_is_method", "_reader", "_source",
        "along", "args", "clashes", "costs", "family", "inputs", "is_repeatable", "kwargs", "links",
        "name", "nameless", "operands", "shapes", "unsure",
    )  # fmt: skip

    def __init__(self, reader: Reader, equations: Equations) -> None:
        self._reader = reader
        self._equations = equations
        self._all_fixed = False  # every plain int among the arguments is a constant
        self._attributes: dict[tuple, str | None] = {}
        self._growths: dict[ast.AST | None, tuple[Expr, Expr, int]] = {}  # a total, a part, rounds alike
        self.nameless = False  # nothing in this run has a name, so all sizes may pass for constants

    def begin(
        self,
        name: str,
        args: tuple,
        kwargs: dict,
        operands: list[torch.Tensor],
        inputs: list[Axes],
        shapes: list[tuple[int, ...]],
        frame: FrameType,
    ) -> None:
        self.name = name
        self.is_repeatable = True  # the answer rests on nothing but the arguments and their `context`
        self.args = args
        self.kwargs = kwargs
        self.operands = operands
        self.inputs = inputs
        self.shapes = shapes  # of the outputs; empty if the op failed
        self._frame = frame
        self._source: tuple[FrameType, sites.Site | None] | None = None
        self.links: list[Links | None] = [None] * len(inputs)
        self.along: list[tuple[int, ...]] = [()] * len(inputs)
        self.costs: tuple[tuple[tuple[Place, ...], int], ...] = ()  # a place of -1 is the first output
        self.clashes: tuple[tuple[Place, Place], ...] = ()
        self.unsure: int | None = None  # an output axis whose name holds only for the ops that follow
        self.family: Family

    def context(self, frame: FrameType) -> Hashable:
        """What decides the meaning of the plain ints that a frame passes to an op."""
        self._all_fixed = self.nameless
        if self.nameless:
            return None
        while (part := part_of(frame)) is Part.RELAY and frame.f_back:
            frame = frame.f_back
        notes = notes_on(frame.f_locals.get("self")) if part is Part.LAYER else None
        self._all_fixed = part is Part.LAYER and not (notes and notes.fingerprint)
        return id(frame.f_code), frame.f_lasti, notes and notes.fingerprint

    def end(self) -> None:
        """Let go of the tensors."""
        self.args = self.kwargs = self.operands = self._frame = self._source = None  # type: ignore[assignment]

    def arg(self, position: int, name: str, default: Any = None) -> Any:
        value = self.args[position] if position < len(self.args) else self.kwargs.get(name)
        return default if value is None else value

    def dim(self, position: int, default: Any = None) -> Any:
        """The `dim` argument, which torch also takes as `axis`."""
        value = self.arg(position, "dim")
        return self.kwargs.get("axis", default) if value is None else value

    def spread(self, position: int, *names: str) -> Sequence[Any]:
        """Numbers that may be given one by one or as one sequence."""
        values = self.args[position:] or [self.kwargs[name] for name in names if name in self.kwargs]
        return values[0] if len(values) == 1 and isinstance(values[0], tuple | list) else values

    def place(self, position: int, name: str) -> int | None:
        """Where a tensor argument is among the operands."""
        tensor = self.arg(position, name)
        if not isinstance(tensor, torch.Tensor):
            return None
        operands = self.operands
        if position < len(operands) and operands[position] is tensor:
            return position
        places = [place for place, operand in enumerate(operands) if operand is tensor]
        return next((place for place in places if self.links[place] is None), places[-1])

    def need(self, position: int, name: str) -> int:
        place = self.place(position, name)
        if place is None:
            raise LookupError(name)
        return place

    def link(self, place: int, links: Sequence[int | None], along: Sequence[int] = ()) -> None:
        self.links[place] = tuple(links)
        self.along[place] = tuple(along)

    def keep(self, along: Sequence[int] = (), place: int = 0) -> Axes:
        """Say that an operand's axes stay in place, and return them."""
        axes = self.inputs[place]
        self.links[place] = SAME[len(axes)]
        self.along[place] = tuple(along)
        return axes

    def consume(self, place: int = 0) -> None:
        """Say that all of an operand's axes are mixed, and that none becomes an axis of the output."""
        rank = len(self.inputs[place])
        self.link(place, [None] * rank, range(rank))

    def cost(self, *places: Place, factor: int = 1) -> None:
        self.costs += ((places, factor),)

    def equate(self, left: Expr, right: Expr) -> None:
        if left is not right and self.shapes and left.value == right.value:
            self._equations[left, right] = None

    def agree(self, first: Place, second: Place) -> Expr:
        """Two axes that the op needs to be equal. Returns the one that makes the better name."""
        left, right = self.inputs[first[0]][first[1]], self.inputs[second[0]][second[1]]
        if left is right:
            return left
        if left.value != right.value:
            self.clash(first, second)
            return left
        self.equate(left, right)
        return better(left, right)

    def clash(self, first: Place, second: Place) -> None:
        pair = [(place, axis % len(self.inputs[place])) for place, axis in (first, second)]
        self.clashes += ((pair[0], pair[1]),)

    def meet(self, places: Sequence[Place]) -> Expr:
        """The size of axes that are broadcast together."""
        best, first = ONE, places[0]
        for place in places:
            size = self.inputs[place[0]][place[1]]
            if size is best or size is ONE:
                continue
            if best is ONE or (best.value == 1 and size.value != 1):
                best, first = size, place
            elif size.value == best.value != 1:
                self.equate(best, size)
                best = better(best, size)
            elif size.value != 1:
                self.clash(first, place)
            elif best.value == 1:
                best = _either_one(best, size)
        return best

    def broadcast(self, places: Sequence[int], trailing: int = 0) -> Axes:
        """The operands' axes broadcast together, leaving out the last `trailing` of each. Links them."""
        ranks = [max(len(self.inputs[place]) - trailing, 0) for place in places]
        rank = max(ranks)
        for place, own in zip(places, ranks):
            self.links[place] = SAME[rank][rank - own :]
        sizes = []
        for back in range(rank, 0, -1):
            sizes.append(self.meet([(place, own - back) for place, own in zip(places, ranks) if own >= back]))
        return tuple(sizes)

    def size(self, value: Any, fixed: str | None = None, turn: tuple[int, int] = (0, 0)) -> Expr:
        """An argument that is a size.

        `fixed` names the attribute that a stock layer would take it from. `turn` tells equal ints apart:
        which one this is, and of how many.
        """
        if self.nameless:
            return constant(int(value))
        frame, site = self._source or self._find_source()
        if type(value) is Size:
            for node in site.choices if site else ():
                self.is_repeatable = False
                if (expr := self._reader.reconsider(node, frame, value)) is not value.expr:
                    return expr
            return value.expr
        if type(value) is not int and not is_plain(value):
            return unknown(int(value), computed=True)
        value = int(value)
        if site is None and fixed:
            return self._reader.attribute(frame.f_locals.get("self"), fixed, value, fixed=True)
        if site and value in site.literals and site.literals[value] >= self._occurrences(value):
            return constant(value)
        self.is_repeatable = False
        # Layers of one class differ in their attributes, but read them at the same places.
        place = id(frame.f_code), frame.f_lasti, value, turn
        if (name := self._attributes.get(place)) and (own := self._reader.own(frame, name, value)):
            return own
        expr = self._read(value, frame, turn)
        if turn[1] == 1:
            self._attributes[place] = self._reader.own_name(frame, expr)
        return expr

    def extent(self, values: Sequence[Any], attribute: str) -> Axes:
        """Amounts of padding or sizes of an output. Unlike a kernel, they are no fixed fact of a layer."""
        frame, site = self._source or self._find_source()
        if self.nameless or site or isinstance(frame.f_locals.get("self"), _ConvNd):
            return self.each(values, attribute)
        self.is_repeatable = False
        return tuple(
            self._reader.option(frame, attribute, value) if type(value) is int else self.size(value)
            for value in values
        )

    def open_slices(self, items: Sequence[Any]) -> dict[int, Expr | None]:
        """By position, the slices with a bound that is None only at these sizes, and what each cuts off."""
        if self.nameless:
            return {}
        frame, site = self._source or self._find_source()
        found: dict[int, Expr | None] = {}
        for position, node in sites.optional_bounds(site.node).items() if site else ():
            part = items[position]
            if (node.lower and part.start is None) or (node.upper and part.stop is None):
                self.is_repeatable = False
                found[position] = None
                match node:
                    case ast.Slice(None, ast.BoolOp(ast.Or(), [bound, ast.Constant(None)]), None):
                        with contextlib.suppress(Unreadable):
                            cut = -self._reader.whole(bound, frame)
                            found[position] = cut if cut.weight == 1 and never_negative(cut) else None
        return found

    def is_unpacked(self) -> bool:
        """Whether the source takes a fixed number of results."""
        site = (self._source or self._find_source())[1]
        return bool(site and site.function and site.node and sites.is_unpacked(site.function, site.node))

    def _read(self, value: int, frame: FrameType, turn: tuple[int, int]) -> Expr:
        if frame is self._frame:
            nodes = written_for(value, sites.site_of(frame).node, self.args, self.kwargs)
            if 1 < len(set(nodes)) == len(nodes) == turn[1]:
                return self._reader.argument(value, frame, [nodes[turn[0]]])
            return self._reader.argument(value, frame, list(dict.fromkeys(nodes)), turn)
        # Torch's Python functions rearrange the arguments, and pass defaults on as if they had been given.
        nodes = sites.arguments_of(sites.site_of(frame).node)[not self._is_method :]
        return self._reader.argument(value, frame, nodes, turn, default=value in (0, 1) and not turn[1])

    def number(self, position: int, name: str, fixed: str | None = None) -> Expr:
        """The argument at that position, or of that name, as a size."""
        value = self.arg(position, name)
        if type(value) is not int or (self._source or self._find_source())[0] is not self._frame:
            return self.size(value, fixed)
        earlier = self.args[:position]
        if position >= len(self.args):
            earlier += tuple(self.kwargs.values())[: list(self.kwargs).index(name)]
        return self.size(value, fixed, (plain_ints(earlier).count(value), self._occurrences(value)))

    def each(self, values: Sequence[Any], fixed: str | None = None) -> Axes:
        """An argument that lists sizes."""
        plain = [value for value in values if type(value) is int]
        sizes, seen = [], 0
        for value in values:
            if type(value) is int:
                sizes.append(self.size(value, fixed, (plain[:seen].count(value), plain.count(value))))
                seen += 1
            else:
                sizes.append(self.size(value, fixed))
        return tuple(sizes)

    def sizes(self, value: Any, count: int, fixed: str | None = None) -> list[Expr]:
        """An argument that is one size for all of `count` axes, or one for each."""
        values = value if isinstance(value, tuple | list) else (value,)
        if len(values) == 1 or (len(values) == count == 2 and values[0] is values[1]):
            return [self.size(values[0], fixed)] * count
        return [self.size(each, fixed) for each in values]

    def option(self, position: int, name: str, count: int, default: int) -> list[Expr]:
        """A window's stride, padding or the like."""
        value = self.arg(position, name)
        if self._all_fixed and value is not None:
            values = value if isinstance(value, tuple | list) else (value,)
            sizes = [each.expr if type(each) is Size else constant(each) for each in values]
            return sizes * count if len(sizes) == 1 else sizes
        if isinstance(value, tuple | list):
            return self.sizes(value, count, name)
        return [constant(default) if value is None else self.number(position, name, name)] * count

    def scale(self, factor: Any) -> Ratio:
        """An argument that may be a float, as a numerator and a denominator."""
        if not isinstance(factor, float):
            return self.size(factor), ONE
        frame, site = self._source or self._find_source()
        self.is_repeatable = False
        try:
            return self._reader.scale(factor, frame, stock=site is None)
        except Unreadable:
            above, below = factor.as_integer_ratio()
            return unknown(above), constant(below)

    def count(self, actual: int) -> Expr:
        """How many tensors the first argument holds."""
        frame, site = self._find_source()
        if self.nameless or (site and site.listed == actual):
            return constant(actual)
        self.is_repeatable = False
        return self._reader.count(frame, actual)

    def joined_up(self, axis: int, joined: Expr) -> Expr:
        """What a loop joins to one tensor has a part per round, and so depends on the number of rounds."""
        frame, site = self._find_source()
        growth = site and site.function and site.node and sites.accumulation(site.function, site.node)
        if self.nameless or not site or not growth:
            return joined
        self.is_repeatable = False
        grown = self.inputs[growth[1]][axis]
        part, earlier = joined - grown, self._growths.get(site.node)
        alike = earlier[2] + 1 if earlier and earlier[:2] == (grown, part) else 1
        self._growths[site.node] = joined, part, alike
        try:
            rounds = self._reader.rounds_if_last(growth[0], frame)
        except (Unreadable, ArithmeticError, LookupError, ValueError):
            is_structure = loops.is_over_layers(growth[0], lambda node: self._reader.peek(node, frame))
            return joined if is_structure else unknown(joined.value)
        if rounds is None:
            return joined
        # The first round may only start the tensor. All others must have added the same.
        if alike < max(2, rounds.value - 1):
            return unknown(joined.value, computed=True)
        # At other sizes this round is not the last, which makes the name true only of what comes after it.
        self.unsure = axis
        self._reader.totals.add(total := joined + (rounds - rounds.value) * part)
        return total

    def cut_into(self, pieces: Expr) -> None:
        """How many tensors the op returns."""
        if not self.nameless:
            self.is_repeatable = False
            self._reader.cut(self._find_source()[0], pieces)

    def _find_source(self) -> tuple[FrameType, sites.Site | None]:
        """The frame that chose the arguments, and its place in the source, unless it is a stock layer's."""
        frame = self._frame
        while (part := part_of(frame)) is Part.RELAY and frame.f_back:
            self._is_method = frame.f_code.co_varnames[:1] == ("self",)
            frame = frame.f_back
        self._source = frame, None if part is Part.LAYER else sites.site_of(frame)
        return self._source

    def _occurrences(self, value: int) -> int:
        return (plain_ints(self.args) + plain_ints(list(self.kwargs.values()))).count(value)


def better(left: Expr, right: Expr) -> Expr:
    """Of two equal sizes, the one that a reader would rather see; the first, if there is nothing in it."""
    if left.has_unknown != right.has_unknown:
        return right if left.has_unknown else left
    if left.is_constant != right.is_constant:
        return right if left.is_constant else left
    return right if right.weight < left.weight else left


def _either_one(left: Expr, right: Expr) -> Expr:
    """Two axes that are both 1 now. At other sizes either may be the one that is broadcast."""
    if left.has_unknown != right.has_unknown and left.weight == right.weight == 1:
        return better(left, right)
    return unknown(1)


def axes_from(dims: Any, rank: int) -> tuple[int, ...]:
    """A `dim` argument as sorted axes. None and () mean all of them."""
    if dims is None or (isinstance(dims, tuple | list) and not dims) or not rank:
        return tuple(range(rank))
    if isinstance(dims, tuple | list):
        return tuple(sorted([int(dim) % rank for dim in dims]))
    return (int(dims) % rank,)


def replaced(axes: Axes, axis: int, *sizes: Any) -> Axes:
    return (*axes[:axis], *sizes, *axes[axis + 1 :])


Rule = Callable[[Step], Result]
