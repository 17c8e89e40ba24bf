"""Recurrent layers, their cells, and packed sequences."""

from collections.abc import Callable
from typing import Any, NamedTuple

from shapetrace.ops.entries.activations import relu, sigmoid
from shapetrace.ops.entries.subscripts import true_cell
from shapetrace.ops.expressions import (
    Along,
    CellExpr,
    Each,
    Index,
    Named,
    Operand,
    Position,
    choose,
    equal,
    total,
    within,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import NUMERICS, defines, element, tanh
from shapetrace.ops.parameters import Integers, Operands, Size
from shapetrace.ops.registry import Trait, op


class _Functions(NamedTuple):
    """What a step is written in, so that one description serves expressions and arrays."""

    sigmoid: Callable[[Any], Any] = sigmoid
    tanh: Callable[[Any], Any] = tanh
    relu: Callable[[Any], Any] = relu
    named: Callable[[str, Any], Any] = Named


def _step(kind: str, gate: Callable[[int], Any], hidden: Any, memory: Any, f: _Functions) -> tuple[Any, Any]:
    """The next hidden and cell state. `gate` gives the input's and the hidden state's share in a gate."""

    def opened(number: int, name: str) -> Any:
        return f.named(name, f.sigmoid(sum(gate(number))))

    if kind == "lstm":
        candidate = f.named("candidate", f.tanh(sum(gate(2))))
        memory = f.named("c", opened(1, "forget gate") * memory + opened(0, "input gate") * candidate)
        return opened(3, "output gate") * f.tanh(memory), memory
    if kind == "gru":
        update, (from_input, from_hidden) = opened(1, "update gate"), gate(2)
        candidate = f.named("candidate", f.tanh(from_input + opened(0, "reset gate") * from_hidden))
        return (1 - update) * candidate + update * hidden, None
    return (f.relu if kind == "rnn_relu" else f.tanh)(sum(gate(0))), None


@op("recurrent", "lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def cell(
    y: Result, input: Operand, hx: Operands, w_ih: Operand, w_hh: Operand, b_ih: Operand | None = None,
    b_hh: Operand | None = None,
) -> CellExpr:  # fmt: skip
    sample, unit = y.position

    def share(source: Operand, weight: Operand, bias: Operand | None, row: CellExpr) -> CellExpr:
        feature = Index(source.shape[1])
        return total([feature], weight[row, feature] * source[sample, feature]) + (bias[row] if bias else 0)

    def gate(number: int) -> tuple[CellExpr, CellExpr]:
        row = unit + number * unit.size
        return share(input, w_ih, b_ih, row), share(hx[0], w_hh, b_hh, row)

    states = hx[0][y.position], hx[-1][y.position]
    return _step(y.name.removesuffix("_cell"), gate, *states, _Functions())[y.number]


_MEMORIES = 3


def _run(
    kind: str, result: int, layers: int, directions: int, has_biases: bool, steps: Any, *arrays: Any
) -> Any:
    """A whole layer on arrays. `arrays` are its initial states, and then its weights in torch's order.

    `result` is one of torch's, or `_MEMORIES` for the last layer's cell state after each step.
    """
    import numpy as np

    using = _Functions(lambda x: 1 / (1 + np.exp(-x)), np.tanh, lambda x: np.maximum(x, 0), lambda _, x: x)
    states, weights = arrays[: 1 + (kind == "lstm")], arrays[1 + (kind == "lstm") :]
    each, gates = len(weights) // (layers * directions), {"lstm": 4, "gru": 3}.get(kind, 1)

    def times(matrix: Any, vector: Any) -> Any:
        return (matrix @ vector[..., None])[..., 0]

    sequence, finals = list(np.moveaxis(steps, -2, 0)), []
    for layer in range(layers):
        halves = []
        for number in range(layer * directions, (layer + 1) * directions):
            w_ih, w_hh, *others = weights[number * each : (number + 1) * each]
            b_ih, b_hh, *projection = others if has_biases else (0, 0, *others)
            hidden, memory = states[0][..., number, :], states[-1][..., number, :]
            order, outputs = -1 if number % directions else 1, []
            for step in sequence[::order]:
                shares = (
                    np.split(share, gates, -1)
                    for share in (times(w_ih, step) + b_ih, times(w_hh, hidden) + b_hh)
                )
                hidden, memory = _step(kind, list(zip(*shares)).__getitem__, hidden, memory, using)
                hidden = times(projection[0], hidden) if projection else hidden
                outputs.append(memory if result == _MEMORIES and layer == layers - 1 else hidden)
            halves.append(outputs[::order])
            finals.append((hidden, memory))
        sequence = [np.concatenate(pair, -1) for pair in zip(*halves)]
    return np.stack([final[result - 1] for final in finals] if 0 < result < _MEMORIES else sequence, -2)


NUMERICS["recurrence"] = NUMERICS["recurrent_state"] = _run


@defines("recurrence")
def _last_step(
    kind: str, result: int, layers: int, directions: int, has_biases: bool, steps: Each, *arrays: Each,
    at: Position,
) -> CellExpr:  # fmt: skip
    """One step of the last layer's forward direction, from the states that the steps before it left."""
    states, weights = arrays[: 1 + (kind == "lstm")], arrays[1 + (kind == "lstm") :]
    each, number = len(weights) // (layers * directions), (layers - 1) * directions
    (time, unit), size = at, states[-1].shape[1]

    def state(result: int, layers: int, *at: CellExpr) -> CellExpr:
        own = weights[: layers * directions * each]
        return Along(
            "recurrent_state", (kind, result, layers, directions, has_biases, steps, *states, *own), at
        )

    def previous(name: str, result: int, initial: Each, unit: CellExpr) -> CellExpr:
        earlier = state(result, layers, time - 1, unit)
        return Named(name, choose(equal(time, 0), element(initial, (number, unit)), earlier))

    if result:
        return state(result, layers, *at)
    w_ih, w_hh, *others = weights[number * each : (number + 1) * each]
    biases, projection = (others[:2], others[2:]) if has_biases else ([], others)

    def hidden(unit: CellExpr) -> CellExpr:
        def gate(place: int) -> list[CellExpr]:
            row, feature, source = unit + place * size, Index(w_ih.shape[1]), Index(w_hh.shape[1])
            below = Named("h_below", state(0, layers - 1, time, feature)) if layers > 1 else None
            shares = [
                total([feature], element(w_ih, (row, feature)) * (below or element(steps, (time, feature)))),
                total([source], element(w_hh, (row, source)) * previous("h_prev", 0, states[0], source)),
            ]
            return [share + element(bias, (row,)) for share, bias in zip(shares, biases)] or shares

        before = previous("h_prev", 0, states[0], unit), previous("c_prev", _MEMORIES, states[-1], unit)
        return _step(kind, gate, *before, _Functions())[0]

    inner = Index(size)
    forward = (
        total([inner], element(projection[0], (unit, inner)) * hidden(inner)) if projection else hidden(unit)
    )
    if directions == 1:
        return forward
    return choose(unit < states[0].shape[1], forward, Named("h_backward", state(0, layers, *at)))


_LAYERS = "lstm gru rnn_tanh rnn_relu"


def _drops_out(arguments: dict[str, Any]) -> bool:
    """Dropout comes between layers."""
    return bool(arguments["train"] and arguments["dropout"] and arguments["num_layers"] > 1)


@op("recurrent", _LAYERS, Trait.UPPER_BOUND, draws=_drops_out)
def packed(
    data: Operand, batch_sizes: Integers, hx: Operands, params: Operands, has_biases: bool, num_layers: int,
    dropout: float, train: bool, bidirectional: bool,
) -> None:  # fmt: skip
    """Which rows belong to one sequence depends on the values of `batch_sizes`."""


@op("recurrent", _LAYERS, Trait.UPPER_BOUND, draws=_drops_out)
def recurrent(
    y: Result, input: Operand, hx: Operands, params: Operands, has_biases: bool, num_layers: int,
    dropout: float, train: bool, bidirectional: bool, batch_first: bool,
) -> CellExpr:  # fmt: skip
    time = 1 if batch_first else 0
    own = time if y.number == 0 else 0  # the result's axis of steps, or of layers
    sample = y.position[1 - own]
    steps = input.along([time, 2], (sample,) * 3)
    if y.number == 0 and not bidirectional:
        steps = steps.map(lambda value: choose(steps.over[0] <= y.position[time], value, 0))
    states = [state.along([0, 2], (sample,) * 3) for state in hx]
    options = y.name, y.number, num_layers, 1 + bidirectional, has_biases
    function = "recurrence_with_dropout" if train and dropout and num_layers > 1 else "recurrence"
    return Along(function, (*options, steps, *states, *(weight.whole() for weight in params)), y.at([own, 2]))


@op("other", "_pack_padded_sequence")
def pack(y: Result, input: Operand, lengths: Operand, batch_first: bool) -> CellExpr:
    step, sample = Index(input.shape[batch_first]), Index(lengths.shape[0])
    if y.number:
        return total([sample], y.position[0] < lengths[sample])
    row, *features = y.position
    source = true_cell(Each((step, sample), step < lengths[sample]), row)
    return input[*(source[::-1] if batch_first else source), *features]


@op("other", "_pad_packed_sequence")
def unpack(
    y: Result,
    data: Operand,
    batch_sizes: Operand,
    batch_first: bool,
    padding_value: float,
    total_length: Size,
) -> CellExpr:
    counts = batch_sizes.whole()
    if y.number:
        return counts.map(lambda count: y.position[0] < count).reduce("sum")
    step, sample = y.at([1, 0] if batch_first else [0, 1])
    row = counts.reduce("sum", counts.over[0] < step) + sample
    count = choose(within(step, batch_sizes.shape[0]), batch_sizes[step], 0)
    return choose(sample < count, data[row, *y.position[2:]], y.stored(padding_value))
