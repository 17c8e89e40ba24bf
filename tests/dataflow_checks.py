"""Questions that several test files ask of a trace."""

import networkx as nx


def reaching(trace):
    """The names of the inputs that have a path to an output."""
    outputs = {tensor.id for tensor in trace.outputs}
    return {
        name
        for name, tensors in trace.inputs.items()
        if any(outputs & ({tensor.id} | nx.descendants(trace.graph, tensor.id)) for tensor in tensors)
    }


def unexplained(trace):
    """The tensors that are neither given to the model, nor held by it, nor made by a recorded op."""
    return [tensor for op in trace.ops if op.name in ("untraced", "unseen_write") for tensor in op.outputs or [op]]
