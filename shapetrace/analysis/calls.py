"""The calls of a run as a tree, each with its own steps in the order run."""

from shapetrace.schema import Call, Op, Run


class CallTree:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.roots = [call for call in run.calls if call.parent is None]
        self.steps: list[list[Op | Call]] = [[] for _ in run.calls]
        ops = iter(run.ops)
        op = next(ops, None)
        for call in run.calls:
            while op and op.id < call.first_op:
                self.steps[op.call].append(op)
                op = next(ops, None)
            if call.parent is not None:
                self.steps[call.parent].append(call)
        while op:
            self.steps[op.call].append(op)
            op = next(ops, None)

    def ops_of(self, step: Op | Call) -> list[Op]:
        """The op itself, or all that ran inside a call."""
        return [step] if isinstance(step, Op) else self.run.ops[step.first_op : step.end_op]

    def ancestry(self, call: Call) -> list[Call]:
        """From the root down to `call`."""
        chain = [call]
        while (parent := chain[-1].parent) is not None:
            chain.append(self.run.calls[parent])
        return chain[::-1]
