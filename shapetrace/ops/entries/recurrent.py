"""Recurrent layers, their cells, and packed sequences."""

from collections.abc import Callable
from typing import Any, NamedTuple

from shapetrace.ops.entries.activations import relu, sigmoid
from shapetrace.ops.entries.subscripts import true_cell
from shapetrace.ops.expressions import Along, Each, Expr, Index, Named, Operand, choose, total, within
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import NUMERICS, tanh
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
        memory = opened(1, "forget gate") * memory + opened(0, "input gate") * f.tanh(sum(gate(2)))
        return opened(3, "output gate") * f.tanh(memory), memory
    if kind == "gru":
        update, (from_input, from_hidden) = opened(1, "update gate"), gate(2)
        candidate = f.tanh(from_input + opened(0, "reset gate") * from_hidden)
        return (1 - update) * candidate + update * hidden, None
    return (f.relu if kind == "rnn_relu" else f.tanh)(sum(gate(0))), None


@op("recurrent", "lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def cell(
    y: Result, input: Operand, hx: Operands, w_ih: Operand, w_hh: Operand, b_ih: Operand | None = None,
    b_hh: Operand | None = None,
) -> Expr:  # fmt: skip
    sample, unit = y.position

    def share(source: Operand, weight: Operand, bias: Operand | None, row: Expr) -> Expr:
        feature = Index(source.shape[1])
        return total([feature], weight[row, feature] * source[sample, feature]) + (bias[row] if bias else 0)

    def gate(number: int) -> tuple[Expr, Expr]:
        row = unit + number * unit.size
        return share(input, w_ih, b_ih, row), share(hx[0], w_hh, b_hh, row)

    states = hx[0][y.position], hx[-1][y.position]
    return _step(y.name.removesuffix("_cell"), gate, *states, _Functions())[y.number]


def _run(
    kind: str, result: int, layers: int, directions: int, has_biases: bool, steps: Any, *arrays: Any
) -> Any:
    """A whole layer on arrays. `arrays` are its initial states, and then its weights in torch's order."""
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
                outputs.append(hidden := times(projection[0], hidden) if projection else hidden)
            halves.append(outputs[::order])
            finals.append((hidden, memory))
        sequence = [np.concatenate(pair, -1) for pair in zip(*halves)]
    return np.stack([final[result - 1] for final in finals] if result else sequence, -2)


NUMERICS["recurrence"] = _run
_LAYERS = "lstm gru rnn_tanh rnn_relu"


@op("recurrent", _LAYERS, Trait.UPPER_BOUND)
def packed(
    data: Operand, batch_sizes: Integers, hx: Operands, params: Operands, has_biases: bool, num_layers: int,
    dropout: float, train: bool, bidirectional: bool,
) -> None:  # fmt: skip
    """Which rows belong to one sequence depends on the values of `batch_sizes`."""


@op("recurrent", _LAYERS, Trait.UPPER_BOUND)
def recurrent(
    y: Result, input: Operand, hx: Operands, params: Operands, has_biases: bool, num_layers: int,
    dropout: float, train: bool, bidirectional: bool, batch_first: bool,
) -> Expr:  # fmt: skip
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
def pack(y: Result, input: Operand, lengths: Operand, batch_first: bool) -> Expr:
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
) -> Expr:
    counts = batch_sizes.whole()
    if y.number:
        return counts.map(lambda count: y.position[0] < count).reduce("sum")
    step, sample = y.at([1, 0] if batch_first else [0, 1])
    row = counts.reduce("sum", counts.over[0] < step) + sample
    count = choose(within(step, batch_sizes.shape[0]), batch_sizes[step], 0)
    return choose(sample < count, data[row, *y.position[2:]], y.stored(padding_value))
