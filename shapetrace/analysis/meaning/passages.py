"""Some steps of a page in the source's own names: what they read, and the variable that they make."""

from functools import cached_property

from shapetrace.analysis.meaning.contents import MOVE
from shapetrace.analysis.meaning.op_roles import OpRoles
from shapetrace.analysis.meaning.steps import StepWords
from shapetrace.analysis.page.graph import PageEdge
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.page.steps import CallInput
from shapetrace.analysis.phrases import Code, Phrase
from shapetrace.records.schema import Call

_VIEWS = ("permute", "reshape", "copy", "dropout", "repeat")  # after which a tensor is still the same thing


class Passage:
    """One computation or one formula with the light steps around it, as `titles.py` reads it."""

    def __init__(self, words: StepWords, nodes: list[FoldedStep], main: FoldedStep) -> None:
        self.words, self.graph, self.run = words, words.graph, words.run
        self.nodes, self.main = nodes, main
        self.working = [node for node in nodes if words.effort(node) > MOVE]
        self.family = words.family(main)
        self.last = next((node for node in reversed(nodes) if node.step.outputs), nodes[-1])

    @cached_property
    def op(self) -> OpRoles | None:
        """That of its main step."""
        return self.words.roles(self.main.step.item)

    @cached_property
    def title(self) -> Phrase:
        """That of its main step."""
        return self.words.title(self.main)

    @cached_property
    def has_weights(self) -> bool:
        """Whether its main step multiplies by a learned matrix or kernel."""
        products = (op for op in self.graph.tree.ops_of(self.main.step.item) if op.multiply_adds)
        return any(self.run.tensors[tensor].kind == "parameter" for op in products for tensor in op.reads)

    @cached_property
    def wordings(self) -> list[str]:
        """The kinds of op that compute in it: "add", "multiply", "exp"."""
        ops = (self.words.roles(node.step.item) for node in self.working)
        return [op.bound.entry.wording if op and op.bound.entry else "" for op in ops]

    @cached_property
    def result(self) -> Code | None:
        """The one variable or attribute that takes what it computes."""
        later = self.nodes[self.nodes.index(self.working[-1]) :] if self.working else self.nodes[::-1]
        names = next(filter(None, (self.words.targets(node.step) for node in later)), [])
        return Code(names[0]) if len(names) == 1 else None

    @cached_property
    def taken(self) -> set[int | None]:
        """The tensors whose values it gets from other steps or from the caller."""
        inside = set(self.nodes)
        edges = (edge for node in self.nodes for edge in self.graph.into[node] if edge.kind == "values")
        return {edge.tensor for edge in edges if edge.source not in inside}

    @cached_property
    def sources(self) -> list[Code | None]:
        """What it reads, in order. None stands for a tensor without a name."""
        inside, sources = set(self.nodes), list[Code | None]()
        for node in self.nodes:
            edges = (edge for edge in self.graph.into[node] if edge.kind == "values")
            sources += [self._name_of(edge) for edge in edges if edge.source not in inside]
            sources += map(Code, self.words.stored_names(node.step).values())
        return list(dict.fromkeys(sources))

    @property
    def reads_whole(self) -> bool:
        """Whether it computes on its sources as they are, and not on slices or paddings of them."""
        before = (
            node for node in self.nodes if node not in self.working and node.number < self.working[-1].number
        )
        return all(self.words.family(node) in _VIEWS for node in self.words.rearranges(list(before)))

    @cached_property
    def operands(self) -> tuple[Code, ...]:
        """The names of all the operands of its main step, in the op's order, if each has one."""
        names = {tensor: Code(name) for tensor, name in self.words.stored_names(self.main.step).items()}
        for edge in self.graph.into[self.main]:
            if edge.tensor is not None and (name := self._name_of(edge)):
                names[edge.tensor] = name
        tensors = [operand.id for operand in self.op.operands] if self.op else []
        return tuple(map(names.__getitem__, tensors)) if names.keys() >= set(tensors) else ()

    def _name_of(self, edge: PageEdge) -> Code | None:
        """A tensor's variable; else that of which it is a view, or the module or function that made it."""
        source = edge.source
        if isinstance(source, CallInput):
            name = edge.name or source.name
        elif edge.name:
            name = edge.name
        elif self.words.family(source) in _VIEWS or not self.words.rearranges([source]):
            return self._viewed(source)
        elif self.words.family(source) == "index":
            whole = self._viewed(source)
            name = f"{whole.text.removesuffix('[…]')}[…]" if whole else ""
        else:
            is_call = isinstance(source.step.item, Call)
            callee = self.words.name_of(source) if is_call else self._function_of(source)
            name = f"{callee}(…)" if callee else ""
        return Code(name) if name else None

    def _function_of(self, node: FoldedStep) -> str | None:
        """Such as `cos` or `zeros`, where a step applies one to each value of a tensor, or makes one."""
        title = self.words.meanings[node].title
        is_plain = title.key in ("title.apply", "title.activate", "op_title.factory")
        return node.step.item.name if is_plain else None

    def _viewed(self, view: FoldedStep) -> Code | None:
        match self.graph.into[view]:
            case [edge] if not edge.is_carried:
                return self._name_of(edge)
        return next(map(Code, self.words.stored_names(view.step).values()), None)
