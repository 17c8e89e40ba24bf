"""Which calls get a page, and which share one."""

import re
from collections import Counter
from difflib import get_close_matches

from msgspec import Struct

from shapetrace.analysis.calls import CallTree
from shapetrace.errors import UsageError
from shapetrace.records.schema import Call, Op, tensors_in

MAX_DEPTH = 48  # calls within calls; only recursion goes deeper
MAX_VARIANTS = 32  # pages for one function; a loop over growing shapes would otherwise make thousands


class Page(Struct, eq=False):
    """Calls with the same code, path taken and shapes."""

    id: str  # safe as a file name and in a URL
    number: int  # in reading order
    layer: int
    variant: int  # counts the pages of one function, from 1
    parent: "Page | None"
    calls: list[Call] = []

    @property
    def call(self) -> Call:
        return self.calls[0]


def id_of(page: Page | None) -> str | None:
    return page.id if page else None


def module_path(typed: str) -> str:
    """`self.layers[0]` is `layers.0`."""
    return re.sub(r"\[(\w+)\]", r".\1", typed).removeprefix("self.")


def slug(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name).strip("._-")[:80] or "page"


class Outline:
    """Decides which calls of a run get a page, and numbers the pages. A report makes one, first of all."""

    def __init__(self, tree: CallTree, focus: str | None = None) -> None:
        self.tree, self.run = tree, tree.run
        self.pages: list[Page] = []
        self._numbers: dict[object, int] = {}
        self._tensor_keys = [self._number((t.shape, t.axes, t.dtype)) for t in self.run.tensors]
        self._call_keys = [0] * len(self.run.calls)
        for call in reversed(self.run.calls):
            self._call_keys[call.id] = self._call_key(call)
        self.roots = self._focused(focus) if focus else tree.roots
        self._page_of: dict[int, Page] = {}
        self._assign_pages()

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
        given = set(tensors_in(list(call.arguments.values())))
        passed = set(tensors_in(list(child.arguments.values())))
        return passed <= given and list(tensors_in(call.result)) == list(tensors_in(child.result))

    def _assign_pages(self) -> None:
        by_key: dict[int, Page] = {}
        variants: Counter[str] = Counter()
        to_failure = self.tree.to_failure
        waiting: list[tuple[Call, Page | None, int]] = [(root, None, 0) for root in reversed(self.roots)]
        while waiting:
            call, parent, depth = waiting.pop()
            page, steps = None, self.tree.invocations[call.id]
            if parent is None or (
                call.kind == "code" and (steps or call.raised) and not self.passes_on(call)
            ):
                key = ~call.id if call.id in to_failure else self._call_keys[call.id]
                page, name = by_key.get(key), slug(call.name.replace(".__init__", ".init"))
                if page is None:
                    if variants[name.lower()] >= MAX_VARIANTS and call.id not in to_failure:
                        continue
                    variants[name.lower()] += 1
                    variant = variants[name.lower()]
                    name += f"-{variant}" if variant > 1 or name == "overview" else ""
                    layer = parent.layer + 1 if parent else 0
                    page = by_key[key] = Page(name, len(self.pages) + 1, layer, variant, parent)
                    self.pages.append(page)
                page.calls.append(call)
                self._page_of[call.id] = page
            children = [step for step in reversed(steps) if isinstance(step, Call) and depth < MAX_DEPTH]
            waiting += [(child, page or parent, depth + 1) for child in children]

    def own_page(self, call: Call) -> Page | None:
        return self._page_of.get(call.id)

    def page_below(self, call: Call) -> Page | None:
        """The page that shows what a call does: its own, or that of the call it passes on to."""
        while call.id not in self._page_of and self.passes_on(call):
            call = self.run.calls[self.tree.invocations[call.id][0].id]
        return self._page_of.get(call.id)

    def shown_at(self, step: Op | Call) -> tuple[Page, Call, Op | Call] | None:
        """The page on which something that ran is a step or part of one, that page's call, and that step."""
        while (owner := step.call if isinstance(step, Op) else step.parent) is not None:
            call = self.run.calls[owner]
            if page := self._page_of.get(owner):
                return page, call, step
            step = call
        return None
