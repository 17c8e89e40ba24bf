"""A page's table of variants as plain data: where each ran, on what shapes, and what else is different."""

import re
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from shapetrace.analysis.locations import function_of
from shapetrace.analysis.meaning.purposes import callee_name
from shapetrace.analysis.outline import Page, Variant
from shapetrace.analysis.page.steps import outputs_of
from shapetrace.analysis.page.variants import Site, paths_in_brief, shared_prefix, site_of
from shapetrace.analysis.phrases import Code
from shapetrace.records.schema import Call, Op, Value, tensor_in
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.labels import leaves, shape_of, shortened, value_text
from shapetrace.report.wording import Text, Wording
from shapetrace.source.syntax import one_line

_MAX_PATHS = 3
_MAX_SHAPES = 3  # of arguments, and as many of results
_MAX_LISTED = 3
_KEYWORD_SETTING = re.compile(r"\w+=(?:\([^)]*\)|[^,]*)")


class VariantRow(Struct):
    """One variant in its page's table."""

    id: str
    label: Text  # its modules' paths, and whatever else it takes to tell it from the others
    times: int
    shapes: list[tuple[str, str]]  # name and shape of the arguments and results that vary on this page
    differences: list[Text]  # from the first variant


class VariantTable(Struct):
    """The variants of one page. The templates print it if there are several."""

    within: str  # the module path that the labels leave out
    rows: list[VariantRow]
    calls_left_out: int

    def intro(self, say: Wording, shown: Text) -> Text:
        key = "variants.intro_within" if self.within else "variants.intro"
        return say.text(key, count=len(self.rows), within=Code(self.within), shown=shown)


class _Comparer:
    """Compares the variants of one page with its first."""

    def __init__(self, analysed: AnalysedRun, page: Page) -> None:
        self._analysed, self._run, self._say, self._page = analysed, analysed.run, analysed.say, page
        self._function = function_of(self._run, page.call)
        self._ends = {variant: self._ends_of(variant.call) for variant in page.variants}
        self._main_steps = self._steps_of(page.main)

    def table(self) -> VariantTable:
        page, varying = self._page, self._varying_tensors()
        prefix = shared_prefix([call.path for call in page.calls])
        rows = [
            VariantRow(variant.id, label, len(variant.calls), self._shapes(variant, varying), [])
            for variant, label in zip(page.variants, self._labels(prefix))
        ]
        for row, variant in zip(rows, page.variants):
            row.differences = [*self._arguments(variant), *self._steps(variant)]
            if not row.differences and variant is not page.main and row.shapes == rows[0].shapes:
                row.differences = [self._first_inner_difference(variant)]
        return VariantTable(prefix.rstrip("."), rows, page.calls_left_out)

    def _labels(self, prefix: str) -> list[Text]:
        """One module may run in several variants. Then its callers tell them apart, or else their order."""
        say, variants = self._say, self._page.variants
        labels = []
        for variant in variants:
            paths = paths_in_brief([call.path.removeprefix(prefix) for call in variant.calls if call.path])
            labels.append(say.some(paths, _MAX_PATHS) if paths else Text())
        for detail in (self._caller, self._ordinal):
            more = [
                say.joined(filter(None, [label, detail(variant)]), "list.dot")
                for label, variant in zip(labels, variants)
            ]
            told = Counter(map(str, labels))
            # A detail is added only where it sets a variant apart from one of its namesakes.
            kinds = Counter(str(label) for label, _ in {(str(a), str(b)) for a, b in zip(labels, more)})
            labels = [
                longer if not label or (told[str(label)] > 1 and kinds[str(label)] > 1) else label
                for label, longer in zip(labels, more)
            ]
        return labels

    def _caller(self, variant: Variant) -> Text:
        sites = {(self._caller_name(call), call.span and call.span[0]) for call in variant.calls}
        name, line = sites.pop()
        if sites or not (name and line):
            return Text()
        return self._say.text("variants.from", caller=Code(name), line=str(line))

    def _caller_name(self, call: Call) -> str:
        return "" if call.parent is None else self._run.calls[call.parent].name

    def _ordinal(self, variant: Variant) -> Text:
        """Which of its module's calls the variant begins with."""
        first = variant.call
        earlier = sum(call.path == first.path and call.id < first.id for call in self._page.calls)
        key = "variants.call" if len(variant.calls) == 1 else "variants.calls_from"
        return self._say.text(key, number=earlier + 1)

    @staticmethod
    def _ends_of(call: Call) -> dict[str, Value]:
        named = [*call.arguments.items(), *([] if call.raised else [("return", call.result)])]
        return dict(leaf for name, value in named for leaf in leaves(name, value))

    def _tensor_text(self, value: Value) -> str | None:
        tensor = tensor_in(value)
        return None if tensor is None else str(shape_of(self._run, tensor, brief=True))

    def _varying_tensors(self) -> list[str]:
        names = dict.fromkeys(name for ends in self._ends.values() for name in ends)
        varying = [
            name for name in names if len({self._tensor_text(e.get(name)) for e in self._ends.values()}) > 1
        ]
        results = [name for name in varying if re.match(r"return\b", name)]
        return [name for name in varying if name not in results][:_MAX_SHAPES] + results[:_MAX_SHAPES]

    def _shapes(self, variant: Variant, varying: list[str]) -> list[tuple[str, str]]:
        """Those that have one shape share a line."""
        names_by_shape: dict[str, list[str]] = {}
        for name in varying:
            if shape := self._tensor_text(self._ends[variant].get(name)):
                names_by_shape.setdefault(shape, []).append(name)
        return [(", ".join(names), shape) for shape, names in names_by_shape.items()]

    def _plain_argument(self, variant: Variant, name: str) -> str | None:
        """Its value, if that holds no tensor and is the same in all the variant's calls."""
        value = variant.call.arguments.get(name, {})
        items = value if type(value) is list else [value]
        if any(type(item) in (dict, list) for item in items):
            return None
        if any(call.arguments.get(name) != value for call in variant.calls):
            return None
        return shortened(value_text(self._run, value), 40)

    def _arguments(self, variant: Variant) -> Iterator[Text]:
        for name in variant.call.arguments:
            own = self._plain_argument(variant, name)
            if own and any(self._plain_argument(other, name) != own for other in self._page.variants):
                yield Text((Code(f"{name}={own}"),))

    def _steps_of(self, variant: Variant) -> dict[Site, list[Op | Call]]:
        steps: dict[Site, list[Op | Call]] = {}
        for item in self._analysed.tree.invocations[variant.call.id]:
            steps.setdefault(site_of(item), []).append(item)
        return steps

    def _name(self, item: Op | Call) -> str:
        """A module by its class, since `layer(x)` does not say what ran. Anything else as it is written."""
        if isinstance(item, Call) or not (self._function and item.span):
            return callee_name(item) if isinstance(item, Call) else item.name
        return shortened(one_line(self._function.text_of(item.span)), 48)

    def _outermost(self, items: list[Op | Call]) -> list[str]:
        """Of the ops that end on one line, the last stands for all."""
        last = {
            (item.span[2] if item.span and isinstance(item, Op) else site_of(item)): item for item in items
        }
        return list(dict.fromkeys(map(self._name, last.values())))

    def _steps(self, variant: Variant) -> Iterator[Text]:
        if variant is self._page.main:
            return
        say, own, main = self._say, self._steps_of(variant), self._main_steps
        if variant.call.raised:
            yield say.text("failure.raised")
            return
        for key, these, others in (("variants.adds", own, main), ("variants.skips", main, own)):
            if only := [items[0] for site, items in these.items() if site not in others]:
                yield say.text(key, steps=say.some(self._outermost(only), _MAX_LISTED))
        shared = [site for site in own if site in main]
        if shared != [site for site in main if site in own]:
            yield say.text("variants.reordered")
        counts: dict[tuple[int, int], list[Op | Call]] = {}
        for site in shared:
            counts.setdefault((len(own[site]), len(main[site])), []).append(own[site][0])
        for (count, usual), items in counts.items():
            if count != usual:
                steps = say.some(self._outermost(items), 1)
                yield say.text("variants.times", steps=steps, count=count, usual=usual)
        changed = [setting for site in shared for setting in self._settings(variant, own[site], main[site])]
        yield from (Text((Code(text),)) for text in list(dict.fromkeys(changed))[:_MAX_LISTED])

    def _settings(self, variant: Variant, own: list[Op | Call], main: list[Op | Call]) -> Iterator[str]:
        """A stock layer's keyword settings that are not the first variant's: `conv: stride=2`."""
        for item, usual in zip(own, main):
            if isinstance(item, Call) and isinstance(usual, Call) and item.settings != usual.settings:
                known = _KEYWORD_SETTING.findall(usual.settings)
                if parts := [part for part in _KEYWORD_SETTING.findall(item.settings) if part not in known]:
                    member = item.path.removeprefix(variant.call.path).lstrip(".")
                    name = member if member[:1].isalpha() else f"{item.module} {member}".strip()
                    yield shortened(f"{name}: {', '.join(parts)}", 80)

    def _first_inner_difference(self, variant: Variant) -> Text:
        """For a variant that looks like the first from outside."""
        outline, invocations = self._analysed.outline, self._analysed.tree.invocations
        for item, usual in zip(invocations[variant.call.id], invocations[self._page.call.id]):
            if outline.key(item) == outline.key(usual):
                continue
            own, usually = ([str(shape_of(self._run, t)) for t in outputs_of(i)] for i in (item, usual))
            step = Code(self._name(item))
            if shape := next((new for new, old in zip(own, usually) if new != old), None):
                return self._say.text("variants.gives", step=step, shape=Code(shape))
            return self._say.text("variants.inside", step=step)
        if lines := set(variant.call.lines) ^ set(self._page.call.lines):
            return self._say.text("variants.branch", line=str(min(lines)))
        return self._say.text("variants.arguments")


def variant_table(analysed: AnalysedRun, page: Page) -> VariantTable | None:
    return _Comparer(analysed, page).table() if len(page.variants) > 1 else None
