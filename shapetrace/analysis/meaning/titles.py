"""Titles for steps that are no known idea: the variable that they make, and what happens to which axis.

Each function under `_rule` titles one kind of passage or returns None, and the first title is used.
"""

import re
from collections.abc import Callable

from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.ideas.walks import is_negated, unmoved
from shapetrace.analysis.meaning.clusters import FORMULA
from shapetrace.analysis.meaning.contents import HEAVY, MOVE
from shapetrace.analysis.meaning.moves import joined_axis
from shapetrace.analysis.meaning.op_words import has_words
from shapetrace.analysis.meaning.passages import Passage
from shapetrace.analysis.meaning.plain_words import with_one_owner
from shapetrace.analysis.meaning.steps import StepWords, bare, is_telling
from shapetrace.analysis.meaning.uses import is_square
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.phrases import Code, Phrase, phrase, shape_in_names
from shapetrace.ops.expressions import Node
from shapetrace.records.schema import Call, Op, Tensor

_AROUND_LAYERS = ("residual", "routing")  # ideas that may hold anything, and so tell nothing of a step
_RANKING = ("max", "min", "argmax", "argmin", "topk", "sort")
_MAX_NAMES = 4
_MAX_UNTOLD = 2  # steps of arithmetic that the title of a statistic may pass over
_NEEDS_NO_NAME = (
    "title.compute",
    "title.build",
    "title.named",
    "title.topics",
    "title.decoder_start",
    "op_title.norm",
    "title.then",
)

TitleRule = Callable[[Passage], Phrase | None]
_RULES: list[TitleRule] = []


def _rule(function: TitleRule) -> TitleRule:
    _RULES.append(function)
    return function


def title_of(passage: Passage) -> Phrase:
    title = next(filter(None, (rule(passage) for rule in _RULES)), None) or passage.title
    return phrase("title.negated", title=title) if _ranks_negated(passage) else title


def _ranks_negated(passage: Passage) -> bool:
    """As `-max_pool(-x)` does, which keeps the weakest responses."""
    term = passage.op and passage.words.contents.ideas.graph.of(passage.op.result)
    if not term or term.function not in _RANKING or not is_negated(term.args[0]):
        return False
    negation = unmoved(term.args[0])
    is_turned_back = unmoved(negation.operands[0]).function in _RANKING  # it ends an earlier such step
    return negation.op in ops_in(passage.graph.steps.call) and not is_turned_back


def with_purpose(title: Phrase, passage: Passage) -> Phrase:
    """With what its result is for. Steps without weights may instead be told by the idea that holds them."""
    words, item, outputs = passage.words, passage.main.step.item, passage.last.step.outputs
    if passage.family == "mask":
        return title
    holders = [idea for idea in words.contents.holders(item, words.scope) if idea.role not in _AROUND_LAYERS]
    if holders:
        return title if passage.has_weights else phrase("title.within", title=title, idea=holders[-1].label)
    purpose = (
        None if words.scope or bare(title).key == "op_title.loss" else words.contents.uses.purpose_of(outputs)
    )
    return phrase("title.serving", title=title, purpose=purpose) if purpose else title


def with_results(title: Phrase, twins: list[Passage]) -> Phrase:
    """With the variables that one or several like passages make, or else their layer, if the names tell."""
    first, count = twins[0], len(twins)
    if first.family == "mask":
        return title
    names = [twin.result for twin in twins if twin.result not in twin.sources]
    names = [name for name in dict.fromkeys(names) if name and is_telling(name.text, in_a_set=count > 1)]
    if not names and title.key.startswith("projection"):
        name = first.words.name_of(first.main) or ""
        names = [Code(name)] * (len(name) > 3 and is_telling(name))
    if len(names) == count <= _MAX_NAMES and not title.key.startswith(_NEEDS_NO_NAME):
        return phrase("title.named", name=tuple(names), title=title)
    is_counted = count > 1 and title.key != "title.decoder_start"
    return phrase("title.paths", title=title, count=count) if is_counted else title


@_rule
def _preparation(passage: Passage) -> Phrase | None:
    """Of a mask or a table that is worked out for later steps."""
    words, outputs = passage.words, passage.last.step.outputs
    if passage.family == "mask":
        return passage.title
    if (
        passage.family in ("linear", "matmul")
        and passage.result
        and words.constants.issuperset(passage.nodes)
    ):
        return phrase("title.build", name=passage.result)
    computes = any(words.contents.effort(node.step.item) > MOVE for node in passage.nodes)
    if passage.working or not (outputs and computes):
        return None
    if passage.run.tensors[outputs[0]].dtype == "bool":
        return phrase("title.mark")
    if passage.last not in words.constants:
        return None
    if passage.result:
        return phrase("title.build", name=passage.result)
    return phrase("title.build_table", shape=shape_in_names(passage.run, outputs[0]))


@_rule
def _arrangement(passage: Passage) -> Phrase | None:
    words, nodes = passage.words, passage.nodes
    if passage.working:
        return None
    telling = words.rearranges(nodes)
    if words.family(passage.last) == "assign":
        return words.title(passage.last)
    if len(telling) < 2 or not passage.last.step.outputs:
        return words.title((telling or nodes)[0])
    is_made = words.family(nodes[0]) == "factory" and words.constants.issuperset(nodes)
    shape = shape_in_names(passage.run, passage.last.step.outputs[0])
    return phrase("op_title.factory" if is_made else "title.arrange", shape=shape)


@_rule
def _collection(passage: Passage) -> Phrase | None:
    """Of the results of a loop's iterations, joined or stacked."""
    words, main = passage.words, passage.main
    makers = [edge.source for edge in passage.graph.into[main]]
    if passage.family not in ("cat", "stack") or len(makers) != 1 or len(main.steps) > 1:
        return None
    rounds = len(makers[0].steps) if isinstance(makers[0], FoldedStep) else 1
    computes = any(len(node.steps) == rounds and words.effort(node) > MOVE for node in passage.graph.nodes)
    return phrase("title.collect") if rounds > 1 and computes else None


@_rule
def _first_entry(passage: Passage) -> Phrase | None:
    """Of a join with an empty tensor, as where a cache is begun."""
    operands = passage.op.op.inputs if passage.family == "cat" and passage.op else ()
    is_first = [0 in passage.run.tensors[tensor].shape for tensor in operands] == [True, False]
    return phrase("title.join_to_nothing") if is_first else None


@_rule
def _join(passage: Passage) -> Phrase | None:
    axis = joined_axis(passage.op) if passage.op and passage.title.key == "title.cat" else None
    if passage.op is None or axis is None:
        return None
    _, *added = (passage.run.tensors[operand.id] for operand in passage.op.operands)
    if (
        len(added) == 1
        and _is_future(passage.words, added[0], axis)
        and _is_filler(passage.words, added[0], axis)
    ):
        return phrase("title.decoder_start" if _starts_a_decoder(passage) else "title.placeholders")
    along, names = passage.title["axes"], passage.operands
    kinds = {passage.words.glossary.kind(operand.id, axis) for operand in passage.op.operands} - {None}
    if len(kinds) == 1 and has_words(noun := f"noun.{kinds.pop()}"):
        along = phrase(noun)
    elif isinstance(along, Phrase) and along.key == "axis.of":
        counted = passage.words.contents.ideas.counted_by(passage.op.result, axis)
        along = phrase(f"noun.{counted}") if counted else phrase("axis.theirs", position=axis)
    whole, *others = sorted(operand.id for operand in passage.op.operands)
    if others and all(_repeats_one_step(passage.words, other, whole, axis) for other in others):
        return phrase("title.extend", axes=along)
    if len(set(names)) == 1:
        key = "title.join_copies" if len(set(passage.op.op.inputs)) == 1 else "title.join_pieces"
        return phrase(key, count=len(names), name=names[0], axes=along)
    if 0 < len(set(names)) == len(names) <= _MAX_NAMES:
        return phrase("title.join_these", names=names, axes=along)
    return phrase("title.join_results", count=len(added) + 1, axes=along)


def _is_future(words: StepWords, tensor: Tensor, axis: int) -> bool:
    sense = words.glossary.sense(tensor.axes[axis] or "") if tensor.axes else None
    return bool(sense and sense.key == "horizon")


def _is_filler(words: StepWords, tensor: Tensor, axis: int) -> bool:
    """Whether it was made with the same values at every position of an axis."""
    op = None if tensor.op is None else words.roles(words.run.ops[tensor.op])
    if op is None or op.formula is None or op.bound.entry is None:
        return False
    if op.bound.entry.family == "copy" and op.operands:
        return _is_filler(words, words.run.tensors[op.main.id], axis)
    if op.bound.entry.family == "repeat":
        return op.main.rank == len(tensor.shape) and op.main.shape[axis] == 1
    return not isinstance(op.formula.value, Node)


def _repeats_one_step(words: StepWords, tensor: int, whole: int, axis: int) -> bool:
    """Whether it holds copies of one position of another tensor."""
    run = words.run
    if not _is_filler(words, run.tensors[tensor], axis):
        return False
    for family in ("repeat", "index"):
        maker = run.tensors[tensor].op
        if maker is None or words.contents.families(run.ops[maker]) != {family}:
            return False
        tensor = run.ops[maker].inputs[0]
    return tensor == whole


def _starts_a_decoder(passage: Passage) -> bool:
    """Whether it goes on, at once or after one more step, to a module that its author calls a decoder."""
    users = passage.graph.consumers(passage.main)
    users += [later for user in users for later in passage.graph.consumers(user)]
    calls = (item for user in users if isinstance(item := user.step.item, Call))
    return any(re.search("decoder", call.path.rpartition(".")[2], re.IGNORECASE) for call in calls)


@_rule
def _product(passage: Passage) -> Phrase | None:
    """A square operand mixes the other's positions, and a square result compares them."""
    op, title = passage.op, passage.title
    if not op or title.key != "title.matmul" or len(passage.operands) != 2:
        return None
    left, right = passage.operands
    squares = [is_square(passage.run.tensors[operand.id]) for operand in op.operands]
    ends = [[role.kind for role in roles.axes[-2:]] for roles in op.operands.values()]
    if (
        sum(squares) == 1
        and sorted(ends[squares.index(True)]) == ["kept", "reduced"]
        and not title["axes"][1:]
    ):
        weights, mixed = (left, right) if squares[0] else (right, left)
        return phrase("title.mix_by", mixed=mixed, weights=weights)
    # Each operand gives one of the result's last two axes, and is the same along the other.
    rank = len(op.result_shape)
    reused = sorted([at for at in roles.reused_along if at >= rank - 2] for roles in op.operands.values())
    if not any(squares) and is_square(passage.run.tensors[op.result]) and reused == [[rank - 2], [rank - 1]]:
        return phrase("title.all_pairs", names=tuple(dict.fromkeys((left, right))))
    return phrase("title.product_of", left=left, right=right, axes=title["axes"])


@_rule
def _statistic(passage: Passage) -> Phrase | None:
    words = passage.words
    reductions = [node for node in passage.working if words.effort(node) == HEAVY]
    titles = [words.in_page_words(words.meanings[node].title, node) for node in reductions]
    if not titles or any(title.key != "title.reduce" for title in titles):
        return None
    statistics = tuple(dict.fromkeys(title["statistic"] for title in titles))
    axes = with_one_owner(tuple(dict.fromkeys(axis for title in titles for axis in title["axes"])))
    before = words.roles(passage.working[0].step.item) if passage.working[1:] == reductions[:1] else None
    if before and passage.op and len(before.operands) > 1:
        if (
            words.family(passage.working[0]) == "stack"
            and tuple(passage.op.having("reduced")) == before.roles.made
        ):
            return phrase("title.reduce_results", statistic=statistics[0], count=len(before.operands))
        if passage.wordings[0] == "multiply" and statistics == (phrase("statistic.sum"),):
            return phrase("title.sum_of_products", axes=axes)
    last = words.roles(passage.working[-1].step.item)
    if passage.wordings[-1] in ("subtract", "divide") and last and passage.working[0] in reductions:
        later = passage.nodes[passage.nodes.index(reductions[0]) :]
        inside = {tensor for node in later for tensor in node.step.outputs}
        is_plain = set(passage.wordings[len(reductions) : -1]) <= {"add"}  # but for an epsilon
        if (
            is_plain
            and len(statistics) == 1
            and [each.id in inside for each in last.operands] == [False, True]
        ):
            return phrase(f"title.{passage.wordings[-1]}_statistic", statistic=statistics, axes=axes)
    are_numbered = any(isinstance(axis, Phrase) and axis.key.startswith("axis.") for axis in axes)
    # The numbers of axes mean nothing across several tensors.
    if len(statistics) > 1 or (are_numbered and len({title["axes"] for title in titles}) > 1):
        return phrase(
            "title.compute_by_several", name=passage.result or phrase("operand.result"), statistics=statistics
        )
    if len(passage.working) - len(reductions) > (0 if passage.result else _MAX_UNTOLD):
        name = passage.result or phrase("operand.result")
        return phrase("title.compute_by", name=name, statistics=statistics, axes=axes)
    return phrase("title.reduce", statistic=statistics, axes=axes)


def _is_cell_by_cell(passage: Passage) -> bool:
    is_light = passage.words.effort(passage.main) < HEAVY and passage.family != "stack"
    return is_light and passage.family in FORMULA and isinstance(passage.main.step.item, Op)


@_rule
def _draw(passage: Passage) -> Phrase | None:
    """Of a formula in which fresh random numbers meet the data."""
    made = (passage.words.roles(n.step.item) for n in passage.nodes if passage.words.family(n) == "factory")
    sources = tuple(filter(None, passage.sources))
    is_drawn = _is_cell_by_cell(passage) and sources and any(op and op.bound.may_draw for op in made)
    return phrase("title.sample", sources=sources) if is_drawn else None


def _has_options(passage: Passage, node: FoldedStep) -> bool:
    """Whether an operation is other than its sign says, as `add(x, y, alpha=-1)` is."""
    given = op.bound.arguments if (op := passage.words.roles(node.step.item)) else {}
    return given.get("alpha", 1) != 1 or bool(given.get("rounding_mode"))


@_rule
def _arithmetic(passage: Passage) -> Phrase | None:
    """Of one operation, or a plain sum, on tensors that have names."""
    if not _is_cell_by_cell(passage) or any(_has_options(passage, node) for node in passage.working):
        return None
    kinds, sources = list(passage.wordings), passage.sources
    while kinds and passage.words.family(passage.working[len(kinds) - 1]) == "activation":
        kinds.pop()  # one that follows only finishes it, but `x + relu(y)` is no sum of x and y
    reads = (node.step.item.reads if isinstance(node.step.item, Op) else () for node in passage.working)
    if sorted(kinds) == ["add", "multiply"] and all(
        any(passage.run.tensors[tensor].kind == "parameter" for tensor in tensors) for tensors in reads
    ):
        return phrase("title.affine")
    if not passage.reads_whole:  # then its sources are not its terms
        sources = list(passage.operands) if kinds == ["add"] else []
    if 1 < kinds.count("add") + 1 == len(sources) <= _MAX_NAMES and all(sources):
        others = [node.step.item for node, kind in zip(passage.working, passage.wordings) if kind != "add"]
        if set(kinds) == {"add"}:
            return phrase("title.add_these", names=tuple(sources))
        if set(passage.wordings) == {"add", "multiply"} and all(
            isinstance(op, Op) and len(op.inputs) == 1 for op in others
        ):
            return phrase("title.add_weighted", names=tuple(sources))
    if kinds == ["add"] and len(passage.taken) == len(sources) == 2 and any(sources):
        return phrase("title.add_in", name=sources[0] or sources[1])
    if kinds in (["subtract"], ["multiply"], ["divide"]) and len(set(passage.operands)) == 2:
        return phrase(f"title.{kinds[0]}_these", left=passage.operands[0], right=passage.operands[1])
    return None


@_rule
def _formula(passage: Passage) -> Phrase | None:
    name, sources = passage.result, tuple(passage.sources)
    if not _is_cell_by_cell(passage) or (
        len(passage.working) == 1 and not (name and is_telling(name.text) and name not in sources)
    ):
        return None
    others = tuple(source for source in sources if source and source != name)
    if name and name in sources and others:
        return phrase("title.compute_anew", name=name, sources=others[:_MAX_NAMES])
    edges = (edge for node in passage.working for edge in passage.graph.into[node] if edge.kind == "values")
    terms = {edge.tensor for edge in edges if edge.source not in passage.working}  # two halves are two
    unnamed = phrase("title.combine_unnamed" if len(terms) > 1 else "title.cell_by_cell")
    if not others:
        return phrase("title.compute_alone", name=name) if name and name in sources else unnamed
    listed = (
        others
        if len(others) == len(sources) <= _MAX_NAMES
        else (*others[: _MAX_NAMES - 1], phrase("title.others"))
    )
    if name:
        return phrase("title.compute", name=name, sources=listed)
    return phrase("title.combine", sources=listed) if len(listed) > 1 else unnamed
