"""The names that one call's own variables give to unwieldy sizes, for that call's page.

After `B, C, height, width = x.shape`, the page shows `(B, C, height, width)`, and other pages the formulas.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec import structs

from shapetrace.analysis.calls import operands_of
from shapetrace.analysis.locations import function_of
from shapetrace.records.schema import AxisRef, Call, Run, SizeVariable, tensor_in
from shapetrace.source.expressions import elements_of, has_starred, literal
from shapetrace.source.size_texts import LONG, is_long, is_side_of_square
from shapetrace.source.syntax import Function

_TAKE_SIZES = ("reshape", "factory", "repeat")


class LocalNames:
    """One call's names for sizes. Where several have one size, each goes with the axis that it came from."""

    def __init__(self, run: Run, call: Call, variables: list[SizeVariable]) -> None:
        self._run, self._call = run, call
        self.variables = {variable.name: variable for variable in variables}
        self._names: dict[str, list[str]] = defaultdict(list)
        for variable in variables:
            self._names[variable.size].append(variable.name)
        self._named: dict[AxisRef, str] = {}  # the axes that the source itself gives a name
        self._found: dict[AxisRef, tuple[AxisRef, str | None]] = {}  # see `_traced`
        self._by_origin: dict[AxisRef, str] = {}
        self._twins: dict[str, set[str]] = {}  # a size that one tensor has twice, with the names of either
        for variable in variables:
            if is_side_of_square(variable.name, variable.size, run):
                self._twins.setdefault(variable.size, set()).add(variable.name)
        function = function_of(run, call)
        for name, tensor, axis in (*self._read(function), *self._written(function)) if function else ():
            self._attach(name, tensor, axis)
        for named, name in self._named.items():
            self._by_origin.setdefault(self._traced(*named)[0], name)
        self._name_summed_axes()

    def of_axis(self, tensor: int, axis: int) -> str | None:
        """An axis in this call's names; None if they do not help."""
        axes = self._run.tensors[tensor].axes
        size = axes[axis] or ""
        if size not in self._names:
            return self._inside(size)
        if self._is_plain(size):
            return self._names[size][0]
        origin, name = self._traced(tensor, axis % len(axes))
        return name or self._by_origin.get(origin)

    def of_count(self, size: str, series: ast.expr) -> str | None:
        """The same for the rounds of a loop over `series`, which may spell out one of several names."""
        spelled = {node.id for node in ast.walk(series) if isinstance(node, ast.Name)}
        names = [name for name in self._names.get(size, ()) if name in spelled or self._is_plain(size)]
        return names[0] if names else self._inside(size)

    def _is_plain(self, size: str) -> bool:
        return len(self._names[size]) == 1 and size not in self._twins

    def _inside(self, size: str) -> str | None:
        """`d_model*L` for `d_model*((seq_len-patch_len)//stride+2)`."""
        text = size
        for part in [part for part in self._names if f"({part})" in size]:
            pattern = rf"(?<!\w)\({re.escape(part)}\)"
            if len(pair := self._twins.get(part, ())) == 2:
                both = "*".join(name for name in self._names[part] if name in pair)
                text = re.sub(rf"(?<!/){pattern}\*\*2(?!\d)", both, text)
            elif self._is_plain(part):
                text = re.sub(pattern, self._names[part][0], text)
        is_helpful = text != size and len(text) <= max(len(self._run.abbreviations.get(size, size)), LONG)
        return text if is_helpful else None

    def _attach(self, name: str, tensor: int, axis: int) -> None:
        """An axis keeps its first name: where `queries` and `keys` are one tensor, its `S` is `L`."""
        axes, variable = self._run.tensors[tensor].axes, self.variables.get(name)
        if variable and -len(axes) <= axis < len(axes) and axes[axis] == variable.size:
            self._named.setdefault((tensor, axis % len(axes)), name)
            if axes.count(variable.size) > 1:
                self._twins.setdefault(variable.size, set()).add(name)

    def _read(self, function: Function) -> Iterator[tuple[str, int, int]]:
        """The variables that took their values from a tensor's shape, with that tensor and the axis."""
        call = self._call
        held = {name: tensor_in(value) for name, value in call.arguments.items()}
        for visit, name, value in call.bindings:
            statement = function.statements.get(call.lines[visit]) if name in self.variables else None
            if isinstance(statement, ast.Assign):
                for target, owner, axis in _shape_reads(statement.targets[0], statement.value):
                    if target == name and (tensor := held.get(owner)) is not None:
                        yield name, tensor, axis
            held[name] = tensor_in(value)

    def _written(self, function: Function) -> Iterator[tuple[str, int, int]]:
        """The same for the variables in a call such as `x.view(B, height, width, -1)`."""
        call = self._call
        for op in self._run.ops[call.first_op : call.end_op]:
            if op.call == call.id and op.outputs and op.action and op.action.family in _TAKE_SIZES:
                node = function.node_at(op.span)
                arguments = node.args if isinstance(node, ast.Call) else []
                sizes = [size for each in arguments for size in elements_of(each) or [each]]
                for axis, size in enumerate([] if has_starred(arguments) else sizes, -len(sizes)):
                    if isinstance(size, ast.Name):
                        yield size.id, op.outputs[0], axis

    def _name_summed_axes(self) -> None:
        """A product pairs the axes that it sums over, so the keys that meet `S` values are `S` too."""
        run, call = self._run, self._call
        if not any(names[1:] for names in self._names.values()):
            return
        given = set(operands_of(call))
        for op in run.ops[call.first_op : call.end_op]:
            if op.action and op.action.family == "matmul" and len(op.inputs) == len(op.action.links) == 2:
                links = zip(op.inputs, op.action.links)
                summed = [(id, axis) for id, own in links for axis, link in enumerate(own) if link is None]
                names = {self._traced(*axis)[1] for axis in summed} - {None}
                if len(summed) == 2 and len(names) == 1 and (name := names.pop()):
                    for axis in summed:
                        while axis[0] not in given and (earlier := _continued(run, *axis)):
                            axis = earlier
                        if axis[0] in given:
                            self._attach(name, *axis)
        self._found.clear()

    def _traced(self, tensor: int, axis: int) -> tuple[AxisRef, str | None]:
        """The earliest axis of the same size that this one continues, and the latest name on the way."""
        trail = [(tensor, axis)]
        while trail[-1] not in self._found and (earlier := _continued(self._run, *trail[-1])):
            trail.append(earlier)
        origin, name = self._found.get(trail[-1], (trail[-1], None))
        for each in reversed(trail):
            name = self._named.get(each, name)
            self._found[each] = origin, name
        return origin, name


def _continued(run: Run, tensor: int, axis: int) -> AxisRef | None:
    record = run.tensors[tensor]
    op = None if record.op is None else run.ops[record.op]
    if op is None or op.action is None or len(run.tensors[op.outputs[0]].shape) != len(record.shape):
        return None
    for operand, links in zip(op.inputs, op.action.links):
        for earlier, link in enumerate(links):
            if link == axis and operand < tensor and run.tensors[operand].axes[earlier] == record.axes[axis]:
                return operand, earlier
    return None


def _shape_reads(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, str, int]]:
    """For `h, w = x.shape[-2:]` and its like: each variable, the tensor's variable and the axis."""
    targets, values = elements_of(target), elements_of(value)
    if targets and values:
        for pair in zip(targets, values):
            yield from _shape_reads(*pair)
        return
    index = value.slice if isinstance(value, ast.Subscript) else None
    value = value.value if isinstance(value, ast.Subscript) else value
    if isinstance(value, ast.Call):
        index = value.args[0] if value.args else index
        value = value.func
    match value, index:
        case ast.Attribute(ast.Name(owner), "shape" | "size"), None | ast.Slice(step=None):
            start = literal(index.lower) if isinstance(index, ast.Slice) and index.lower else 0
            for place, part in enumerate(targets or ()):
                if isinstance(part, ast.Name) and type(start) is int:
                    is_from_end = has_starred((targets or [])[:place])
                    yield part.id, owner, place - len(targets or ()) if is_from_end else start + place
        case ast.Attribute(ast.Name(owner), "shape" | "size"), ast.expr():
            if isinstance(target, ast.Name) and index and type(axis := literal(index)) is int:
                yield target.id, owner, axis


class ScopedRun(Run, kw_only=True):
    """A run as one call sees it. It shares every record with the run itself."""

    names: LocalNames


def as_seen_from(run: Run, call: Call) -> Run:
    """The run to print a call's sizes from."""
    variables = _variables_of(run, call)
    return ScopedRun(**structs.asdict(run), names=LocalNames(run, call, variables)) if variables else run


def size_text(run: Run, tensor: int, axis: int) -> str | None:
    """An axis as a reader sees it: in the names of the call at hand, or else in those of the whole run."""
    axes = run.tensors[tensor].axes
    size = axes[axis] if axes else None
    if size is None:
        return None
    return (type(run) is ScopedRun and run.names.of_axis(tensor, axis)) or run.abbreviations.get(size, size)


def count_text(run: Run, size: str, series: ast.expr) -> str:
    """The same for the number of a loop's rounds."""
    return (type(run) is ScopedRun and run.names.of_count(size, series)) or run.abbreviations.get(size, size)


def size_texts(run: Run, tensor: int) -> tuple[str | None, ...]:
    axes = run.tensors[tensor].axes
    if type(run) is not ScopedRun and not run.abbreviations:
        return axes
    return tuple([size_text(run, tensor, axis) for axis in range(len(axes))])


def _variables_of(run: Run, call: Call) -> list[SizeVariable]:
    """Those that held one size all through this call, under a name that the report has no other use for."""
    own = [each for each in run.variables if each.source == call.source and _is_worth_a_name(each)]
    if not own:
        return []
    values = defaultdict(list)
    for name, value in (*call.arguments.items(), *(binding[1:] for binding in call.bindings)):
        if value is not None:
            values[name].append(value)
    held = [
        each for each in own if {each.value} == {v if type(v) is int else None for v in values[each.name]}
    ]
    names = [each.name for each in held]
    return [each for each in held if names.count(each.name) == 1 and _is_free(run, each)]


def _is_worth_a_name(variable: SizeVariable) -> bool:
    """A letter says less than any formula that is short enough to read."""
    return is_long(variable.size) or ("/" in variable.size and len(variable.name) > 2)


def _is_free(run: Run, variable: SizeVariable) -> bool:
    size = run.sizes.get(variable.name)
    return size.definition == variable.size if size else variable.name not in run.settings
