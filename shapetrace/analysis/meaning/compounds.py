"""Titles for groups that hold several computations: loops, and neighbours that were merged."""

from shapetrace.analysis.meaning.contents import HEAVY
from shapetrace.analysis.meaning.op_words import has_words
from shapetrace.analysis.meaning.plain_words import kinds_in
from shapetrace.analysis.meaning.steps import StepWords, bare, is_simple, is_telling
from shapetrace.analysis.meaning.topics import MINOR, leading
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.phrases import Code, Phrase, phrase
from shapetrace.ops.recorded import frozen_value
from shapetrace.records.schema import Call, Op

_SUMS = ("op_title.add", "op_title.subtract")


def rounds(node: FoldedStep, body: list[FoldedStep]) -> int:
    """How often a step's expression ran in a loop, whether or not the iterations are folded."""
    item = node.step.item
    alike = [step.item for other in body if other.step.item.span == item.span for step in other.steps]
    # A loop over modules calls other classes at one place, and a comprehension may stay on its line.
    return max(len({each.visit for each in alike}), sum(each.name == item.name for each in alike))


def _items(nodes: list[FoldedStep]) -> list[Op | Call]:
    steps = sorted((step for node in nodes for step in node.steps), key=lambda step: step.index)
    return [step.item for step in steps]


def title_of_several(words: StepWords, nodes: list[FoldedStep], titles: list[Phrase]) -> Phrase:
    """The titles of its parts if they are two and simple, and else its topics."""
    titles = list(dict.fromkeys(titles))
    if len(titles) == 2 and all(is_simple(title) and title.key != "title.topics" for title in titles):
        # In mid-sentence a purpose is left out, and so is a name unless only topics follow it.
        first, second = titles[0]["title"] if titles[0].key == "title.serving" else titles[0], titles[1]
        if first.key == second.key == "title.each_round":
            first = first["title"]
        return phrase(
            "title.then", first=first, second=second if bare(second).key == "title.topics" else bare(second)
        )
    labels = leading(words.contents.topics(_items(nodes), counts_layers=False), 3)
    return phrase("title.topics", topics=labels) if labels else words.title(words.main(nodes))


def title_of_loop(words: StepWords, nodes: list[FoldedStep], titles: list[Phrase]) -> Phrase:
    """A stack of layers; else its body's `titles`, and how often it ran or the axis that it walks along."""
    main = words.main(nodes)
    count = rounds(main, nodes)
    telling = [topic for topic in words.contents.topics(_items(nodes)) if topic.rank > MINOR]
    if len(telling) == 1 and telling[0].layer:
        layers, sums = phrase("title.topics", topics=(telling[0].label,)), _running_sums(words, nodes)
        return phrase("title.updating", title=layers, names=sums) if sums else layers
    if _is_one_network(words, nodes):
        return title_of_several(words, nodes, titles)
    if len(main.steps) < count:  # its iterations differ, and each has titles of its own
        if len(titles) == 1:
            return titles[0]
        if len(set(titles)) == count == 2:
            return title_of_several(words, nodes, titles)
        are_alike = len({bare(title).key for title in titles}) == 1 < len(set(titles))
        if are_alike and len(titles) == count and all(len(node.steps) == 1 for node in nodes):
            return phrase("title.loop_varying", first=titles[0], count=count - 1)
        if len(set(titles)) > 1:
            return phrase("title.loop_unlike", body=title_of_several(words, nodes, []), count=count)
    body = titles[0] if len(set(titles)) == 1 else title_of_several(words, nodes, titles)
    while body.key in ("title.loop", "title.loop_along"):  # `count` already has the inner loop's rounds
        body = body["body"]
    if each := _walked_axis(words, nodes, count):
        return phrase("title.loop_along", each=each, body=body)
    return phrase("title.loop", body=body, count=count)


def _is_one_network(words: StepWords, nodes: list[FoldedStep]) -> bool:
    """Whether the rounds are the layers of one feed-forward network, whose titles already count them."""
    holders = (words.contents.holders(item) for item in _items(nodes) if words.contents.effort(item) == HEAVY)
    first = next(holders, [])[-1:]
    return [idea.role for idea in first] == ["feed_forward"] and all(each[-1:] == first for each in holders)


def _walked_axis(words: StepWords, nodes: list[FoldedStep], count: int) -> Phrase | None:
    """What each iteration takes, if it is another position of one axis until it has had them all."""
    for node in nodes:
        picked = words.meanings[node].title
        if picked.key == "title.pick" and len(node.steps) == count and (op := words.roles(node.step.item)):
            walked = [op.main.shape[axis] for axis in op.having("picked", "broadcast")]
            ops = [step.item for step in node.steps if isinstance(step.item, Op)]
            indices = {frozen_value([each.args, each.kwargs]) for each in ops}
            if walked == [count] == [len(indices)] and isinstance(axis := picked["axes"][0], Code):
                key = f"each.{kinds_in(op, words.glossary).get(axis)}"
                return phrase(key) if has_words(key) else phrase("each.position", axis=axis)
    return None


def _running_sums(words: StepWords, nodes: list[FoldedStep]) -> tuple[Code, ...]:
    """The variables that a loop's body adds to or takes from."""
    steps = [node.step for node in nodes if words.meanings[node].title.key in _SUMS]
    names = (name for step in steps for name in step.results.values() if name in step.operands.values())
    return tuple(Code(name) for name in dict.fromkeys(names) if is_telling(name))
