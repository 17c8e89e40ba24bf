"""Which functions get a page, which of their calls are variants of it, and which calls are only steps."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from difflib import get_close_matches

from msgspec import Struct

from shapetrace.analysis.calls import CallTree, operands_of
from shapetrace.analysis.inlining import Inlined, Inliner
from shapetrace.errors import UsageError
from shapetrace.records.schema import Call, Op, tensors_in

MAX_DEPTH = 48  # calls within calls; only recursion goes deeper
MAX_VARIANTS = 32  # of one function; a loop over growing shapes would otherwise make thousands


class Variant(Struct, eq=False):
    """The calls of a function that took the same path with the same shapes, and so have the same steps."""

    id: str  # its address, safe as a file name and in a URL. Readers know it by its modules' paths instead
    page: "Page"
    calls: list[Call] = []

    @property
    def call(self) -> Call:
        return self.calls[0]

    @property
    def layer(self) -> int:
        return self.page.layer


class Page(Struct, eq=False):
    """One function, with the variants in which it ran. The first is shown whole, and lends it its id."""

    number: int  # in reading order
    layer: int
    variants: list[Variant] = []
    is_cut_short: bool = False  # at `MAX_VARIANTS`

    @property
    def main(self) -> Variant:
        return self.variants[0]

    @property
    def id(self) -> str:
        return self.main.id

    @property
    def call(self) -> Call:
        return self.main.call

    @property
    def calls(self) -> list[Call]:
        return sorted((call for variant in self.variants for call in variant.calls), key=lambda call: call.id)


def variant_apart(call: Call, name: str) -> Variant:
    """A variant that no outline lists, by which to draw one call on its own."""
    variant = Variant(name, Page(0, 0), [call])
    variant.page.variants.append(variant)
    return variant


def id_of(variant: Variant | Page | None) -> str | None:
    return variant.id if variant else None


def module_path(typed: str) -> str:
    """`self.layers[0]` is `layers.0`."""
    return re.sub(r"\[(\w+)\]", r".\1", typed).removeprefix("self.")


def slug(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name).strip("._-")[:80] or "page"


def _function(call: Call) -> tuple[str, int | None]:
    return call.name, call.source


class Outline:
    """Decides which calls of a run get a page, and numbers the pages. A report makes one, first of all.

    The functions named in `kept` have a page however slight they are, because someone wrote about them.
    """

    def __init__(self, tree: CallTree, focus: str | None = None, kept: Collection[str] = ()) -> None:
        self.tree, self.run = tree, tree.run
        self.pages: list[Page] = []
        self.variants: list[Variant] = []  # page by page
        self.first_calls: dict[str, Call] = {}  # by id, of the variants and of the inlined calls alike
        self.former: dict[str, Call] = {}  # those ids that got no variant, so that links to them lead on
        self._numbers: dict[object, int] = {}
        self._tensor_keys = [self._number((t.shape, t.axes, t.dtype)) for t in self.run.tensors]
        self._bare_keys: dict[int, int] = {}
        self._call_keys = [0] * len(self.run.calls)
        for call in reversed(self.run.calls):
            self._call_keys[call.id] = self._call_key(call)
        self.roots = self._focused(focus) if focus else tree.roots
        self._variant_of: dict[int, Variant] = {}
        self._inlined: dict[int, Inlined] = {}
        self._inliner = Inliner(tree)
        self._assign_pages(kept)

    def _number(self, key: object) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def key(self, step: Op | Call) -> tuple[object, ...]:
        """Equal for steps that did the same to tensors of the same shapes."""
        if isinstance(step, Call):
            return step.span, self._call_keys[step.id]
        key_of = self._tensor_keys.__getitem__
        return step.span, step.name, step.action, *map(key_of, step.inputs), None, *map(key_of, step.outputs)

    def _call_key(self, call: Call) -> int:
        given = [
            value["tensor"] for value in call.arguments.values() if type(value) is dict and "tensor" in value
        ]
        arguments = tuple([(self._tensor_keys[tensor], given.index(tensor)) for tensor in given])
        steps = self.tree.invocations[call.id]
        # A layer's steps stand at its caller's position, which is no part of what the layer does.
        keys = tuple([self.key(step) if call.kind == "code" else self.key(step)[1:] for step in steps])
        path = frozenset(call.lines)
        return self._number((call.name, call.source, call.settings, call.raised, path, arguments, keys))

    def _focused(self, focus: str) -> list[Call]:
        def is_inside(call: Call) -> bool:
            return call.path == focus or call.path.startswith(focus + ".")

        focus = module_path(focus)
        inside = {call.id for call in self.run.calls if is_inside(call)}
        roots = [call for call in self.run.calls if call.id in inside and call.parent not in inside]
        if not roots:
            paths = list(dict.fromkeys(call.path for call in self.run.calls if call.path))
            near = get_close_matches(focus, paths, 5, 0.4) or paths[:5]
            hint = f" Try one of: {', '.join(near)}." if near else ""
            raise UsageError(f"--focus {focus}: no module with that path ran.{hint}")
        return roots

    def passes_on(self, call: Call) -> bool:
        """Whether a call does nothing but hand its arguments to another and return the result."""
        steps = self.tree.invocations[call.id]
        if call.kind != "code" or len(steps) != 1 or not isinstance(child := steps[0], Call):
            return False
        if child.kind != "code" or not self.tree.invocations[child.id] or call.raised != child.raised:
            return False
        if self.tree.undecorated(call) is not call:
            return True
        given = set(operands_of(call))
        passed = set(operands_of(child))
        return passed <= given and list(tensors_in(call.result)) == list(tensors_in(child.result))

    def _calls_to_read(self) -> Iterator[tuple[Call, str | None]]:
        """Each call that does something of its own, in order, with its variant's id: None past the limit.

        Inlined calls are numbered too, and so are those that join a variant with other names for its axes. So
        an id does not depend on what is inlined or joined, and links to it last.
        """
        ids: dict[int, str] = {}
        numbered, kept = Counter[str](), Counter[str]()
        at_site: dict[Hashable, list[str]] = defaultdict(list)
        to_failure = self.tree.to_failure
        waiting: list[tuple[Call, int, str | None]] = [(root, 0, None) for root in reversed(self.roots)]
        while waiting:
            call, depth, above = waiting.pop()
            steps = self.tree.invocations[call.id]
            if not depth or (call.kind == "code" and (steps or call.raised) and not self.passes_on(call)):
                has_failed = call.id in to_failure
                key = ~call.id if has_failed else self._call_keys[call.id]
                earlier = at_site[above, call.path, call.span, *_function(call)]
                if key not in ids:
                    name = slug(call.name.replace(".__init__", ".init"))
                    twin = self._twin_among(earlier, call) if depth and not has_failed else None
                    if not (twin or has_failed) and kept[name.lower()] >= MAX_VARIANTS:
                        yield call, None
                        continue
                    if not twin or numbered[name.lower()] < MAX_VARIANTS:
                        count = numbered[name.lower()] = numbered[name.lower()] + 1
                        ids[key] = f"{name}-{count}" if count > 1 or name == "overview" else name
                        self.first_calls[ids[key]] = call
                    kept[name.lower()] += not twin
                    ids[key] = twin or ids[key]
                above = ids[key]
                earlier += [above] * (above not in earlier)
                yield call, above
            if depth < MAX_DEPTH:
                waiting += [(step, depth + 1, above) for step in reversed(steps) if isinstance(step, Call)]

    def _twin_among(self, variants: list[str], call: Call) -> str | None:
        """The one that differs only in its axes' formulas, as in a loop that slices by its counter."""
        return next(
            (name for name in variants if self._bare_key(self.first_calls[name]) == self._bare_key(call)),
            None,
        )

    def _bare_key(self, call: Call) -> int:
        """Equal for calls with the same lines and ops on the same shapes, under any names."""
        if call.id not in self._bare_keys:
            tensors = self.run.tensors
            ops = [
                (op.span, op.name, *[(tensors[id].shape, tensors[id].dtype) for id in op.inputs + op.outputs])
                for op in self.run.ops[call.first_op : call.end_op]
            ]
            self._bare_keys[call.id] = self._number((frozenset(call.lines), call.raised, *ops))
        return self._bare_keys[call.id]

    def _inlined_functions(self, kept: Collection[str]) -> dict[str, Inlined]:
        """By id, the variants of those functions that are slight in every call."""
        reasons = {name: self._inliner.reason_for(call) for name, call in self.first_calls.items()}
        with_pages = {_function(root) for root in self.roots} | {
            _function(call)
            for name, call in self.first_calls.items()
            if reasons[name] is None or call.name in kept or call.id in self.tree.to_failure
        }
        return {
            name: reason
            for name, reason in reasons.items()
            if reason and _function(self.first_calls[name]) not in with_pages
        }

    def _assign_pages(self, kept: Collection[str]) -> None:
        calls = list(self._calls_to_read())
        reasons = self._inlined_functions(kept)
        pages: dict[tuple[str, int | None], Page] = {}
        variants: dict[str, Variant] = {}
        for call, name in calls:
            if self.inlined_around(call) and call.name not in kept:
                continue
            page = pages.get(_function(call))
            if name is None:
                if page:
                    page.is_cut_short = True
                elif reason := self._inliner.reason_for(call):
                    self._inlined[call.id] = reason
                continue
            if name in reasons:
                self._inlined[call.id] = reasons[name]
                continue
            if page is None:
                above = self.shown_at(call)
                page = pages[_function(call)] = Page(len(pages) + 1, above[0].layer + 1 if above else 0)
            if name not in variants:
                variants[name] = Variant(name, page)
                page.variants.append(variants[name])
            variants[name].calls.append(call)
            self._variant_of[call.id] = variants[name]
        self.pages = list(pages.values())
        for page in self.pages:
            page.variants.insert(0, page.variants.pop(self._place_of_main(page)))
        self.variants = [variant for page in self.pages for variant in page.variants]
        self.former = {name: call for name, call in self.first_calls.items() if name not in variants}

    def _place_of_main(self, page: Page) -> int:
        """The first variant that was given something to work on: an expert may be routed no samples."""
        for place, variant in enumerate(page.variants):
            given = [self.run.tensors[t].shape for t in operands_of(variant.call)]
            if not given or all(given[0]):
                return place
        return 0

    def inlined_around(self, call: Call) -> Call | None:
        """The inlined call that another ran inside, unless a call with a page stands between them."""
        while call.parent is not None and call.parent not in self._variant_of:
            call = self.run.calls[call.parent]
            if call.id in self._inlined:
                return call
        return None

    def doer_of(self, call: Call) -> Call:
        """The call itself, or the one that it passes on to."""
        while call.id not in self._variant_of and self.passes_on(call):
            call = self.run.calls[self.tree.invocations[call.id][0].id]
        return call

    def inlined_as(self, call: Call) -> Inlined | None:
        """Why a call of the model's own code is only a step of its caller, if it is."""
        return self._inlined.get(self.doer_of(call).id)

    def own_variant(self, call: Call) -> Variant | None:
        return self._variant_of.get(call.id)

    def variant_below(self, call: Call) -> Variant | None:
        """The variant that shows what a call does: its own, or that of the call it passes on to."""
        return self._variant_of.get(self.doer_of(call).id)

    def shown_at(self, step: Op | Call) -> tuple[Variant, Call, Op | Call] | None:
        """The variant of which an op or call is a step or part of one, its call, and that step."""
        while (owner := step.call if isinstance(step, Op) else step.parent) is not None:
            call = self.run.calls[owner]
            if variant := self._variant_of.get(owner):
                return variant, call, step
            step = call
        return None
