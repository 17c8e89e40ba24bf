"""The words for each step of one page: its sentence, and the title of a group that it leads."""

import ast
import re
from collections.abc import Callable
from functools import cached_property

from msgspec.structs import replace

from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.analysis.meaning.contents import (
    ARITHMETIC,
    HEAVY,
    LIGHT,
    MAJOR,
    MINOR,
    MOVE,
    PLAIN,
    Contents,
    Telling,
    effort_of,
    is_finishing,
    leading,
)
from shapetrace.analysis.meaning.descriptions import Describer, Description
from shapetrace.analysis.meaning.op_roles import OpRoles
from shapetrace.analysis.meaning.plain_words import (
    kinds_in,
    with_nouns,
    with_origins,
    with_variables,
)
from shapetrace.analysis.meaning.projections import is_output_layer, title_of_projection
from shapetrace.analysis.meaning.step_ops import describe_step, given_name, main_op
from shapetrace.analysis.outline import Outline
from shapetrace.analysis.page.graph import PageGraph
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.page.steps import STORED, Step, inputs_of, outputs_of
from shapetrace.analysis.phrases import Code, Phrase, phrase
from shapetrace.records.schema import Call, Op

# Among steps of equal effort, which says more. Families that are not listed count 1.
_RANKS = {
    "failed": 4, "call": 3, "attention": 3, "recurrent": 3, "linear": 2, "conv": 2, "matmul": 2, "norm": 2,
    "cat": 2, "unfold": 2, "mask": 2, "reduce": 0, "activation": 0, "stack": 0, "copy": 0, "dropout": 0,
    "escape": 0,
}  # fmt: skip
_TELLING_MOVES = ("cat", "stack", "unfold", "roll", "flip")
_SAYS_LITTLE = ("title.unchanged", "title.add_axis", "title.drop_axis", "title.cut_all", "title.dropout_off")
_MAX_COMPARED = 4  # calls of one page, from either end
_MAX_NESTING = 4  # of calls, past which a call is not told by the titles of its page
_CUTS = ("title.cut", "title.cut_first", "title.cut_last", "title.cut_every")
_COMPOUNDS = (
    "title.then",
    "title.loop",
    "title.loop_along",
    "title.loop_varying",
    "title.updating",
)
_PROJECTIONS = ("title.linear", "op_title.conv has_single_taps")
_REDUCING = ("title.reduce", "sentence.reduce")
_PLACES = {phrase(f"statistic.{name}"): phrase(f"statistic.arg{name}") for name in ("max", "min")}
_ATTRIBUTE = re.compile(r".*\.(\D[^.]*(\.\d+)*)")  # the end of a path, with its place in a list
_SAYS_NOTHING = re.compile(
    r"_*([a-z]|x+|y+|out(put)?s?|res(ult)?s?|ret|te?mp|inp(ut)?s?|hidden(_states?)?|feat(ure)?s?"
    r"|layers?|blocks?|net|model|self|fn|module|forward"
    r"|fc|linear|dense|proj(ection)?|conv(olution)?(\dd)?|norm|bn|ln|act|pool(ing)?)[_\d]*"
)


def is_telling(name: str, in_a_set: bool = False) -> bool:
    """Whether a name says more than `x`, `out` or `net` does. Side by side, `q`, `k` and `v` do."""
    return (in_a_set and len(name) == 1) or not _SAYS_NOTHING.fullmatch(name)


def bare(title: Phrase) -> Phrase:
    """A title less the variable or attribute before it, and the idea that it serves."""
    is_named = title.key == "title.named" and not isinstance(title["name"], Phrase)
    return bare(title["title"]) if is_named or title.key in ("title.within", "title.serving") else title


def is_simple(title: Phrase) -> bool:
    """Whether it says one thing, and so can stand beside another."""
    return bare(title).key not in _COMPOUNDS


def _by_variables(step: Step, targets: list[str]) -> Phrase:
    """The title of a call that is known only by what it takes and gives."""
    read = (
        step.operands.get(each.tensor)
        for each in step.inputs
        if each.kind == "values" and each.tensor is not None
    )
    made = tuple(map(Code, targets))
    names = dict.fromkeys(read)
    sources: tuple[Code | Phrase, ...] = tuple(
        Code(name) for name in names if name and Code(name) not in made
    )
    sources += (phrase("title.others"),) * bool(sources and not all(names))
    name = made or phrase("operand.result")
    if any(Code(operand) in made for operand in step.operands.values()):
        return (
            phrase("title.compute_anew", name=name, sources=sources)
            if sources
            else phrase("title.compute_alone", name=name)
        )
    if not any(each.kind == "values" for each in step.inputs):
        return phrase("title.build", name=name)
    return phrase("title.compute", name=name, sources=sources or phrase("operand.earlier"))


class StepWords:
    """Holds the description of each step of one page, for its groups, its titles and its close reading."""

    def __init__(
        self,
        graph: PageGraph,
        describer: Describer,
        contents: Contents,
        glossary: Glossary,
        outline: Outline,
        titles_below: Callable[[Call], list[Phrase]],
    ) -> None:
        """`titles_below` gives the titles of the groups on a call's own page, if it has one."""
        self._outline, self._titles_below = outline, titles_below
        self.graph, self.describer, self.contents, self.glossary = graph, describer, contents, glossary
        self.run, self.tree = graph.run, graph.tree
        self.meanings = {node: self._meaning(node) for node in graph.nodes}
        self._efforts: dict[FoldedStep, int] = {}
        self._ideas: dict[FoldedStep, Telling | None] = {}

    def _meaning(self, node: FoldedStep) -> Description:
        """The first time's sentence, under a title that holds for every time round a loop."""
        first, *others = (
            describe_step(self.describer, step.item) for step in node.steps[:2] + node.steps[2:][-1:]
        )
        if all(other.title == first.title for other in others):
            return replace(first, title=self._as_used(first.title, node))
        if first.title.key in _CUTS and not node.varies:
            return replace(first, title=phrase("title.cut", old=first.title["old"], new=first.title["new"]))
        if first.title.key.startswith("title.pick") and not node.varies:
            return replace(first, title=replace(first.title, key="title.pick"))
        return replace(first, title=phrase("title.varying", title=first.title))

    def _as_used(self, words: Phrase, node: FoldedStep) -> Phrase:
        """`x.max(1).indices` takes no maximum, but its position."""
        outputs = node.step.outputs
        if words.key not in _REDUCING or len(outputs) != 2 or self.graph.dropped(node) != [outputs[0]]:
            return words
        place = _PLACES.get(words["statistic"])
        return phrase(words.key, statistic=place, axes=words["axes"]) if place else words

    @cached_property
    def scope(self) -> Call | None:
        """The page's call, if only the ideas within it count, because its like serve other ends elsewhere."""
        call, variant = self.graph.call, self._outline.own_variant(self.graph.call)
        firsts = [each.call for each in variant.page.variants] if variant else []
        alike = [
            other for other in [*(variant.calls if variant else ()), *firsts] if other.lines == call.lines
        ]
        roles = {self.contents.serves_as(other) for other in alike[:_MAX_COMPARED] + alike[-_MAX_COMPARED:]}
        return call if len(roles) > 1 else None

    def idea(self, node: FoldedStep) -> Telling | None:
        if node not in self._ideas:
            self._ideas[node] = self.contents.idea_of(node.step.item, self.scope)
        return self._ideas[node]

    def idea_sentence(self, node: FoldedStep) -> Phrase | None:
        """Where the step is a whole idea."""
        told = self.idea(node)
        return told.sentence if told and len(told.idea.ops) <= len(ops_in(node.step.item)) else None

    def family(self, node: FoldedStep) -> str:
        """A call that only normalises, activates or moves counts as an op that does."""
        family = self.meanings[node].family
        if family == "repeat" and self.contents.effort(node.step.item) == HEAVY:
            return "interpolate"  # it upsamples
        if family != "call":
            return family
        if self._is_mask(node):
            return "mask"
        if (told := self.idea(node)) and is_finishing(told.idea):
            return told.idea.role
        effort = self.contents.effort(node.step.item)
        if self._inlined(node) == "check" or (effort == MOVE and not told):
            return "reshape"
        return "norm" if effort == LIGHT and "norm" in self.contents.families(node.step.item) else family

    def _inlined(self, node: FoldedStep) -> str | None:
        return self._outline.inlined_as(item) if isinstance(item := node.step.item, Call) else None

    def _is_mask(self, node: FoldedStep) -> bool:
        told = self.idea(node)
        return bool(told and told.idea.role == "mask") or self._inlined(node) == "mask"

    def effort(self, node: FoldedStep) -> int:
        if node not in self._efforts:
            family = self.family(node)
            effort = LIGHT if family in _TELLING_MOVES else effort_of(family)
            self._efforts[node] = MOVE if node in self.preparations else effort
        return self._efforts[node]

    def rearranges(self, nodes: list[FoldedStep]) -> list[FoldedStep]:
        """Those of some moves that do more than copy a tensor or add an axis."""
        telling = (node for node in nodes if self.meanings[node].title.key not in _SAYS_LITTLE)
        return [node for node in telling if self.family(node) not in ("copy", "escape")]

    def main(self, nodes: list[FoldedStep]) -> FoldedStep:
        """The step that says most about some steps."""
        return max(nodes, key=lambda node: (self.effort(node), _RANKS.get(self.family(node), 1)))

    @cached_property
    def constants(self) -> set[FoldedStep]:
        """The steps that read nothing that the call was given, as where a table of positions is built."""
        found: set[FoldedStep] = set()
        for node in self.graph.nodes:
            if all(edge.source in found for edge in self.graph.into[node] if edge.kind == "values"):
                found.add(node)
        return found

    @cached_property
    def preparations(self) -> set[FoldedStep]:
        """The steps that work out constants, masks and indices with plain ops, for others to use."""
        found = set(filter(self._is_mask, self.graph.nodes))
        for node in self.graph.nodes:
            is_boolean = any(self.run.tensors[tensor].dtype == "bool" for tensor in node.step.outputs[:1])
            meaning = self.meanings[node]
            is_index = meaning.title.key == "op_title.copy drops_fractions" and not any(
                effort_of(self.meanings[earlier].family) for earlier in self.graph.producers(node)
            )
            if (is_boolean or is_index or node in self.constants) and effort_of(meaning.family) <= LIGHT:
                found.add(node)
        return found

    def roles(self, item: Op | Call) -> OpRoles | None:
        op = main_op(self.tree, item)
        return self.describer.roles_of(op) if op and op.outputs and not op.opaque else None

    def names_in(self, step: Step) -> dict[int, str]:
        """Each tensor of a step by its variable, its attribute, or the number of the step that made it."""
        node_of = self.graph.node_of
        numbered = {
            taken.tensor: f"#{node_of[taken.source].number}"
            for taken in step.inputs
            if isinstance(taken.source, Step) and taken.tensor is not None and len(taken.source.outputs) == 1
        }
        return step.results | numbered | self.stored_names(step) | step.operands

    def targets(self, step: Step) -> list[str]:
        """The variables that take a step's results, or the one variable or attribute that takes them all."""
        function = self.graph.steps.function
        match function and step.node and function.parents.get(step.node):
            case ast.Assign([ast.Name(name) | ast.Attribute(ast.Name("self"), name)]) if (
                step.outputs and not step.results
            ):
                return [name]
        return [name for name in step.results.values() if name != "_"]

    def stored_names(self, step: Step) -> dict[int, str]:
        """The weights and constants that an op takes, by their attributes."""
        tensors = map(self.run.tensors.__getitem__, step.item.reads if isinstance(step.item, Op) else ())
        return {t.id: _ATTRIBUTE.sub(r"\1", t.label) for t in tensors if t.label and t.kind in STORED}

    def sentence(self, step: Step, item: Op | Call) -> Phrase:
        """`item` is the step's own, or its like in another call that shares the page."""
        node, own = self.graph.node_of[step], self.roles(step.item)
        sentence = self._as_used(describe_step(self.describer, item).sentence, node)
        if len(node.steps) > 1 and (title := self.meanings[node].title).key == "title.pick":
            sentence = phrase("sentence.pick_each", axes=title["axes"])
        return with_variables(sentence, own, self.names_in(step)) if own and sentence.fields else sentence

    def title(self, node: FoldedStep) -> Phrase:
        """The idea that a step is; else what a call holds, or what an op does to which axis."""
        item, title = node.step.item, self.meanings[node].title
        if self.meanings[node].family == "failed":
            return title
        if told := self.idea(node):
            return self.title_of_idea(told)
        if op := self.roles(item):
            first = title["title"] if title.key == "title.varying" else title
            is_layer = first.key in _PROJECTIONS
            own = title_of_projection(self.contents, self.glossary, op, first) if is_layer else first
            told_as = self.in_page_words(own, node)
            return told_as if first is title else phrase("title.varying", title=told_as)
        if isinstance(item, Op):
            return title
        if self._is_mask(node):
            inside = (
                idea for op in ops_in(item) for idea in self.contents.ideas.at(op) if idea.role == "mask"
            )
            return next((idea.title for idea in inside), phrase("title.build_mask"))
        if self._inlined(node) == "check":
            return phrase("title.check")
        name = self.name_of(node)
        holds = self._of_call(node.step, item)
        return phrase("title.named", name=Code(name), title=holds) if name and is_telling(name) else holds

    def name_of(self, node: FoldedStep) -> str | None:
        """Of the module or function that a step calls, if that is the same in every iteration."""
        match node.step.item, node.step.node:  # a module that two attributes share has the path of only one
            case Call(module=str()), ast.Call(ast.Attribute(ast.Name("self"), name)):
                return name
            case Call(module=str(kind), path=path), ast.Call(ast.Name(name)) if path.split(".")[-1] == kind:
                return name  # no attribute holds it, so its path has only its class
        calls = [step.item for step in (node.steps[0], node.steps[-1]) if isinstance(step.item, Call)]
        names = {
            given_name(self.tree, call if call.module else self._outline.doer_of(call)) for call in calls
        }
        return names.pop() if len(names) == 1 else None

    def _of_call(self, step: Step, call: Call) -> Phrase:
        """Its topics; where those are few, the titles of its own page; else what it takes and gives."""
        results = set(outputs_of(call))
        if results and self.contents.effort(call) == LIGHT and results <= set(inputs_of(self.run, call)):
            return phrase("title.identity")  # what it computes, such as a count, is not what it returns
        topics = self.contents.topics([call])
        telling = {topic for topic in topics if topic.rank > MINOR}
        layers = [op for op in self.tree.ops_of(call) if op.multiply_adds]
        for family in ("linear", "conv"):
            is_uniform = {(topic.role, topic.rank) for topic in telling} == {(family, PLAIN)}
            is_uniform = is_uniform and all(self.contents.families(op) == {family} for op in layers)
            if is_uniform and len(layers) > 1 and not any("transpose" in op.name for op in layers):
                kernels = {
                    size for op in layers for id in op.inputs[1:2] for size in self.run.tensors[id].shape[2:]
                }
                return phrase(f"title.only_{'pointwise' if kernels == {1} else family}", count=len(layers))
        is_rich = any(topic.layer for topic in telling) or sum(topic.rank == MAJOR for topic in telling) > 1
        titles = [] if is_rich or not self._is_shallow(call, _MAX_NESTING) else self._titles_below(call)
        titles = [bare(title) for title in titles]
        if len(titles) == 1:
            return titles[0]
        if len(titles) == 2 and all(map(is_simple, titles)):
            return phrase("title.then", first=titles[0], second=titles[1])
        if telling - {ARITHMETIC} or "norm" in self.contents.families(call):
            return phrase("title.topics", topics=leading(topics, 3))
        return (
            phrase("title.moves")
            if self.contents.effort(call) == MOVE
            else _by_variables(step, self.targets(step))
        )

    def _is_shallow(self, call: Call, levels: int) -> bool:
        children = (
            step for step in self.tree.invocations[call.id] if isinstance(step, Call) and step.kind == "code"
        )
        return levels > 0 and all(self._is_shallow(child, levels - 1) for child in children)

    def title_of_idea(self, told: Telling) -> Phrase:
        """A feed-forward network that ends the model is its head."""
        last = self.run.ops[max(self.contents.core(told.idea.ops))]
        if told.idea.role != "feed_forward" or told.title != told.idea.title or told.idea.parent:
            return told.title
        made = self.run.tensors[last.outputs[0]].shape
        is_head = any(self.run.tensors[tensor].shape[:2] == made[:2] for tensor in self.run.outputs)
        return (
            phrase("title.head", title=told.title)
            if is_head and is_output_layer(self.contents, last, 1)
            else told.title
        )

    def in_page_words(self, title: Phrase, node: FoldedStep) -> Phrase:
        """A title of a step's op, with the page's variables and with nouns for axes."""
        if not title.fields or (op := self.roles(node.step.item)) is None:
            return title
        names = self.names_in(node.step)
        if len(op.op.inputs) == 1:  # then "the input" is plainer than a step's number
            names = {tensor: name for tensor, name in names.items() if name.isidentifier()}
        title = with_origins(title, op, self.contents.ideas)
        return with_nouns(with_variables(title, op, names), kinds_in(op, self.glossary))
