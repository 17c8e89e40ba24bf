"""The equations of one call, before they are checked."""

from collections import defaultdict
from collections.abc import Hashable

from msgspec.structs import replace

from shapetrace.analysis.calls import operands_of, results_of
from shapetrace.analysis.equations.body import Body
from shapetrace.analysis.equations.cuts import Cuts
from shapetrace.analysis.equations.drafts import finished
from shapetrace.analysis.equations.letters import letters_of_arguments
from shapetrace.analysis.equations.loops import Derived, LoopFolder
from shapetrace.analysis.equations.named_numbers import values_of_names
from shapetrace.analysis.equations.occurrences import Occurrence
from shapetrace.analysis.equations.op_forms import OpForms
from shapetrace.analysis.equations.symbols import Symbols
from shapetrace.analysis.equations.totals import without_zero_starts
from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.records.schema import Op

MAX_PLACES = 400  # in one call that get equations; only a loop that cannot be folded makes more


def derived_from(body: Body, forms: OpForms, glossary: Glossary) -> list[Derived]:
    """In the order in which each is first completed."""
    cuts = Cuts(body, forms)
    symbols = Symbols(cuts, letters_of_arguments(body.run, glossary, operands_of(body.call)))
    by_site: dict[Hashable, list[Occurrence]] = defaultdict(list)
    for entry in body.entries:
        made = [tensor for tensor in results_of(entry.item) if cuts.origin.get(tensor) is entry]
        for place, tensor in sorted(enumerate(made), key=lambda pair: pair[1] not in cuts.read_by_siblings):
            if tensor in cuts.cut:
                by_site[entry.site, place].append(Occurrence(symbols, glossary, entry, [tensor]))
        takes_tensors = not isinstance(entry.item, Op) or entry.item.reads
        if made and takes_tensors and cuts.made.keys().isdisjoint(made) and made[0] not in symbols.nested:
            by_site[entry.site].append(Occurrence(symbols, glossary, entry, made))
    found = LoopFolder(symbols).folded(list(by_site.values())[:MAX_PLACES])
    order = {entry: place for place, entry in enumerate(body.entries)}
    found.sort(key=lambda each: order[each.occurrences[0].entry])
    return [
        replace(each, lines=finished(each.lines), values=dict(values_of_names(each.lines)))
        for each in without_zero_starts(found)
    ]
