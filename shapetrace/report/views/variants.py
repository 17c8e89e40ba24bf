"""A page's table of variants as plain data: where each ran, on what shapes, and what else is different."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice

from msgspec import Struct

from shapetrace.analysis.locations import function_of
from shapetrace.analysis.meaning.step_ops import callee_name
from shapetrace.analysis.outline import Page, Variant
from shapetrace.analysis.page.steps import outputs_of
from shapetrace.analysis.page.variants import paths_in_brief, shared_prefix, steps_by_site
from shapetrace.analysis.phrases import Code, as_tuple
from shapetrace.records.schema import Call, Op, tensor_in
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.labels import leaves, shape_of, shortened, value_text
from shapetrace.report.wording import Text
from shapetrace.source.syntax import one_line

_MAX_LISTED = 3
_MAX_NAMED_SHAPE = 64  # characters; a table that has a longer one gives numbers only
# A layer's numbers of features are plain from the shapes.
_KEYWORD_SETTING = re.compile(r"\b(?!\w+_features)\w+=(?:\([^)]*\)|[^,]*)")


class VariantRow(Struct):
    """A row of the table. Variants that would read alike, since they differ only deeper down, share one."""

    ids: list[str]
    label: Text  # its modules' paths, and whatever else it takes to tell it from the others
    times: int
    shapes: tuple[tuple[str, str], ...]  # name and shape of the arguments and results that vary on this page
    differences: tuple[Text, ...]


class VariantTable(Struct):
    """The variants of one page, for the templates and for each variant's heading."""

    intro: Text
    rows: list[VariantRow]  # none, if they would all read alike
    labels: list[Text]  # of each variant
    left_out: Text


class _Labeller:
    """Names some of a page's calls by their modules' paths, then their caller, then their order."""

    def __init__(self, analysed: AnalysedRun, page: Page) -> None:
        self._run, self._say, calls = analysed.run, analysed.say, page.calls
        self.prefix = shared_prefix([call.path for call in calls])
        self._counts: Counter[str] = Counter()
        self._ordinals = {}
        for call in calls:
            self._counts[call.path] += 1
            self._ordinals[call.id] = self._counts[call.path]

    def labels(self, groups: list[list[Call]]) -> list[Text]:
        labels = list(map(self.paths, groups))
        for detail in (self._caller, self._ordinal):
            longer = [
                self._say.joined(filter(None, [label, detail(calls)]), "list.dot")
                for label, calls in zip(labels, groups)
            ]
            # A detail is added only where it sets a group apart from one of its namesakes.
            spread = Counter(label for label, _ in set(zip(labels, longer)))
            labels = [new if not old or spread[old] > 1 else old for old, new in zip(labels, longer)]
        return labels

    def one(self, call: Call) -> Text:
        path, number = self.paths([call]), str(self._ordinals[call.id])
        if path and self._counts[call.path] == 1:
            return path
        return self._say.text("variants.call_of" if path else "variants.call", numbers=number, module=path)

    def paths(self, calls: list[Call]) -> Text:
        paths = [call.path.removeprefix(self.prefix) for call in calls if call.path]
        return self._say.some(paths_in_brief(paths), _MAX_LISTED)

    def _caller(self, calls: list[Call]) -> Text:
        first = calls[0]
        if first.parent is None or not first.span or any(call.span != first.span for call in calls):
            return Text()
        caller = Code(self._run.calls[first.parent].name)
        return self._say.text("variants.from", caller=caller, line=str(first.span[0]))

    def _ordinal(self, calls: list[Call]) -> Text:
        """Which of their modules' calls they are, if that is the same in each module, or else the first."""
        by_module: dict[str, list[str]] = {}
        for call in calls:
            by_module.setdefault(call.path, []).append(str(self._ordinals[call.id]))
        numbers = by_module[calls[0].path]
        if any(others != numbers for others in by_module.values()):
            return self._say.text("variants.first", call=self.one(calls[0]))
        return self._say.text("variants.call", numbers=shortened(paths_in_brief(numbers)[0], 24))


class _Comparer:
    """Finds what sets each variant of one page apart."""

    def __init__(self, analysed: AnalysedRun, page: Page) -> None:
        self._tree, self._run, self._say, self._page = analysed.tree, analysed.run, analysed.say, page
        self._function = function_of(self._run, page.call)
        self._steps = {variant: steps_by_site(self._tree, variant) for variant in page.variants}
        self._chains = {variant: self._chain(variant) for variant in page.variants}
        self.shapes = dict(zip(page.variants, self._varying_shapes()))
        plain = [self._arguments(variant) | self._settings(variant) for variant in page.variants]
        self._plain = dict(zip(page.variants, _varying(plain, ignore_missing=True)))

    def _varying_shapes(self) -> Iterator[tuple[tuple[str, str], ...]]:
        """For each variant. Tensors of one shape share a line."""
        run, ends = self._run, [_tensors_of(variant.call) for variant in self._page.variants]
        shapes = {tensor: shape_of(run, tensor, brief=True) for each in ends for tensor in each.values()}
        texts = {tensor: str(shape) for tensor, shape in shapes.items()}
        varying = _varying([{name: texts[tensor] for name, tensor in each.items()} for each in ends])
        if any(len(text) > _MAX_NAMED_SHAPE for each in varying for text in each.values()):
            texts = {tensor: shape.numbers for tensor, shape in shapes.items()}
        dtypes = [{name: run.tensors[tensor].dtype for name, tensor in each.items()} for each in ends]
        described = [
            {name: f"{texts[tensor]} {dtype.get(name, '')}".rstrip() for name, tensor in each.items()}
            for each, dtype in zip(ends, _varying(dtypes, ignore_missing=True))
        ]
        for each in _varying(described):
            results = [name for name in each if re.match(r"return\b", name)]
            names_by_shape: dict[str, list[str]] = {}
            for name in [name for name in each if name not in results][:_MAX_LISTED] + results[:_MAX_LISTED]:
                names_by_shape.setdefault(each[name], []).append(name)
            yield tuple((", ".join(names), shape) for shape, names in names_by_shape.items())

    def _arguments(self, variant: Variant) -> dict[str, str]:
        """Those that hold no tensor, and are the same in all the variant's calls."""
        return {
            name: f"{name}={shortened(value_text(self._run, value), 40)}"
            for name, value in variant.call.arguments.items()
            if not any(type(item) in (dict, list) for item in (value if type(value) is list else [value]))
            and all(call.arguments.get(name) == value for call in variant.calls)
        }

    def _settings(self, variant: Variant) -> dict[str, str]:
        """Of the stock layers that it holds by name, as `"conv.stride": "stride=2"`."""
        found = {}
        for item, *_ in self._steps[variant].values():
            member = item.path.removeprefix(variant.call.path).lstrip(".") if isinstance(item, Call) else ""
            if isinstance(item, Call) and member.isidentifier():
                for setting in _KEYWORD_SETTING.findall(item.settings):
                    found[f"{member}.{setting.partition('=')[0]}"] = shortened(setting, 60)
        return found

    def differences(self, variant: Variant) -> tuple[Text, ...]:
        found = [*self._plain_values(variant), *self._other_steps(variant)]
        if not any(found) and self.shapes[variant] == self.shapes[self._page.main]:
            found = [self._first_other_result(variant)]
        return tuple(filter(None, found))

    def _plain_values(self, variant: Variant) -> Iterator[Text]:
        """The arguments on one line, and each layer's settings on another."""
        entries = list(self._plain[variant].items())[: 2 * _MAX_LISTED]
        for member, own in groupby(entries, lambda entry: entry[0].rpartition(".")[0]):
            texts = ", ".join(text for _, text in own)
            yield Text((Code(f"{member}: {texts}" if member else texts),))

    def _name(self, item: Op | Call) -> str:
        """A module by its class, since `layer(x)` does not say what ran. An op as it is written."""
        if isinstance(item, Call):
            return callee_name(self._tree.undecorated(item))
        if not (self._function and item.span):
            return item.name
        return shortened(one_line(self._function.text_of(item.span)), 48)

    def _only_in(self, variant: Variant, other: Variant) -> list[str]:
        """Of the ops that end on one line, the last stands for all."""
        items = [items[0] for site, items in self._steps[variant].items() if site not in self._steps[other]]
        last = {item.span[2] if item.span and isinstance(item, Op) else ~item.id: item for item in items}
        return list(dict.fromkeys(map(self._name, last.values())))

    def _chain(self, variant: Variant) -> str:
        """What a function that only calls its members in turn, as a `Sequential` does, called."""
        items = self._tree.invocations[variant.call.id]
        if len({item.span for item in items}) != 1 or not all(isinstance(item, Call) for item in items):
            return ""
        runs = [(name, len(list(run))) for name, run in groupby(map(self._name, items))]
        return shortened(" → ".join(f"{name} ×{count}" if count > 1 else name for name, count in runs), 160)

    def _other_steps(self, variant: Variant) -> Iterator[Text]:
        say, own, main = self._say, self._steps[variant], self._steps[self._page.main]
        if variant.call.raised:
            yield say.text("failure.raised")
        elif self._chains[self._page.main] and self._chains[variant]:
            if len(set(self._chains.values())) > 1:
                yield Text((Code(self._chains[variant]),))
        elif not self._page.call.raised:
            added, skipped = self._only_in(variant, self._page.main), self._only_in(self._page.main, variant)
            for key, names, others in (("variants.adds", added, skipped), ("variants.skips", skipped, added)):
                if only := [name for name in names if name not in others]:
                    yield say.text(key, steps=say.some(only, _MAX_LISTED))
            shared = [site for site in own if site in main]
            if shared != [site for site in main if site in own]:
                yield say.text("variants.reordered")
            rounds = ((site[0], len(own[site]), len(main[site])) for site in shared)
            for span, count, usual in islice((each for each in rounds if each[1] != each[2]), 1):
                yield say.text("variants.times", line=str(span[0] if span else "?"), count=count, usual=usual)

    def _first_other_result(self, variant: Variant) -> Text:
        """For a variant that looks like the first from outside."""
        tensors, main = self._run.tensors, self._steps[self._page.main]
        for site, items in self._steps[variant].items():
            for item, usual in zip(items, main.get(site, ())):
                for own, other in zip(outputs_of(item), outputs_of(usual)):
                    if tensors[own].shape != tensors[other].shape:
                        shape = Code(as_tuple([str(size) for size in tensors[own].shape]))
                        return self._say.text("variants.gives", step=Code(self._name(item)), shape=shape)
        return Text()


def _tensors_of(call: Call) -> dict[str, int]:
    named = [*call.arguments.items(), ("return", call.result)]
    parts = ((part, tensor_in(leaf)) for name, value in named for part, leaf in leaves(name, value))
    return {part: tensor for part, tensor in parts if tensor is not None}


def _varying(tables: list[dict[str, str]], ignore_missing: bool = False) -> list[dict[str, str]]:
    """Each table without the entries on which all agree."""
    values: dict[str, list[str]] = {}
    for table in tables:
        for name, value in table.items():
            values.setdefault(name, []).append(value)
    agreed = {
        name
        for name, found in values.items()
        if len(set(found)) == 1 and (ignore_missing or len(found) == len(tables))
    }
    return [{name: value for name, value in table.items() if name not in agreed} for table in tables]


def variant_table(analysed: AnalysedRun, page: Page) -> VariantTable:
    say, labeller, calls = analysed.say, _Labeller(analysed, page), page.calls
    left_out = say.text("variants.left_out") if page.is_cut_short else Text()
    alike: dict[tuple, list[Variant]] = {}
    labels = [Text()]
    if len(page.variants) > 1:
        comparer = _Comparer(analysed, page)
        labels = labeller.labels([variant.calls for variant in page.variants])
        for variant in page.variants:
            alike.setdefault((comparer.shapes[variant], comparer.differences(variant)), []).append(variant)
    first = labeller.one(page.call)
    within = Code(labeller.prefix.rstrip("."))
    scope = say.text("variants.within", path=within) if labeller.prefix else Text()
    if len(alike) < 2:
        modules = labeller.paths(calls)
        key = "variants.alike" if len({call.path for call in calls}) > 1 else "variants.repeated"
        intro = say.text(key, count=len(calls), scope=scope, modules=modules, first=first)
        return VariantTable(intro if len(calls) > 1 else Text(), [], labels, left_out)
    groups = [[call for variant in variants for call in variant.calls] for variants in alike.values()]
    rows = [
        VariantRow([variant.id for variant in variants], label, len(group), *described)
        for (described, variants), label, group in zip(alike.items(), labeller.labels(groups), groups)
    ]
    return VariantTable(
        say.text("variants.intro", count=len(calls), scope=scope, first=first), rows, labels, left_out
    )
