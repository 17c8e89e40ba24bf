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
    """The ops that stand for a tensor, or a write, whose maker is not known."""
    return [op for op in trace.ops if op.name in ("untraced", "unseen_write")]
