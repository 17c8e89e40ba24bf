"""The calls of a run as a tree, each with its invocations (its own ops and calls) in the order run."""

from collections.abc import Sequence

from shapetrace.records.schema import Call, Op, Run, tensors_in


def ops_in(invocation: Op | Call) -> range:
    """The ids of the op itself, or of all that ran inside a call."""
    if isinstance(invocation, Op):
        return range(invocation.id, invocation.id + 1)
    return range(invocation.first_op, invocation.end_op)


def first_op_of(invocation: Op | Call) -> int:
    """The key that sorts ops and calls in the order run."""
    return invocation.id if isinstance(invocation, Op) else invocation.first_op


def has_own_class(call: Call) -> bool:
    return call.module not in (None, "Sequential")


def operands_of(invocation: Op | Call) -> Sequence[int]:
    """Every tensor among its arguments, in order."""
    if isinstance(invocation, Op):
        return invocation.inputs
    return list(tensors_in(list(invocation.arguments.values())))


def results_of(invocation: Op | Call) -> list[int]:
    """The tensors that it returned, each once."""
    results = [*(invocation.outputs if isinstance(invocation, Op) else tensors_in(invocation.result))]
    return list(dict.fromkeys(results)) if len(results) > 1 else results


class CallTree:
    """A run's calls, each with the ops and calls that it ran itself (`invocations`), for all analysis."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.roots = [call for call in run.calls if call.parent is None]
        self.invocations: list[list[Op | Call]] = [[] for _ in run.calls]
        failed = run.error.call if run.error else None
        self.to_failure = set() if failed is None else {call.id for call in self.ancestry(run.calls[failed])}
        ops = iter(run.ops)
        op = next(ops, None)
        for call in run.calls:
            while op and op.id < call.first_op:
                self.invocations[op.call].append(op)
                op = next(ops, None)
            # A helper that ran no op, such as a lookup whose KeyError was caught, is left out.
            matters = call.end_op > call.first_op or call.module or call.id in self.to_failure
            if call.parent is not None and matters:
                self.invocations[call.parent].append(call)
        while op:
            self.invocations[op.call].append(op)
            op = next(ops, None)

    def ops_of(self, invocation: Op | Call) -> list[Op]:
        """The op itself, or all that ran inside a call."""
        if isinstance(invocation, Op):
            return [invocation]
        return self.run.ops[invocation.first_op : invocation.end_op]

    def undecorated(self, call: Call) -> Call:
        """The function inside a decorator's wrapper, which is known by taking `*args` and making one call."""
        while (
            call.module is None and "args" in call.arguments and len(steps := self.invocations[call.id]) == 1
        ):
            if not isinstance(steps[0], Call) or steps[0].kind != "code":
                break
            call = steps[0]
        return call

    def ancestry(self, call: Call) -> list[Call]:
        """From the root down to `call`."""
        chain = [call]
        while (parent := chain[-1].parent) is not None:
            chain.append(self.run.calls[parent])
        return chain[::-1]
