"""The overview's table of parameters and multiply-adds by block, with the lengths of its bars."""

from collections.abc import Iterator

from msgspec import Struct

from shapetrace.analysis.block_costs import CostBlock, blocks_of
from shapetrace.analysis.outline import module_path
from shapetrace.analysis.page.variants import paths_in_brief
from shapetrace.report.views.addresses import address_of, page_address
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.labels import shortened
from shapetrace.report.wording import Text

_MAX_ROWS = 32
_TEXT_BAR = 12  # characters


class Amount(Struct):
    """One block's parameters or multiply-adds, as a number and as a bar."""

    number: int
    share: float  # of the whole
    length: float  # of its bar, where the longest in its column is 1

    @property
    def text(self) -> str:
        return f"{self.number:,}"

    @property
    def percent(self) -> str:
        """Only nothing is 0%, and only all is 100%."""
        if 0 < self.share < 0.01 or 0.99 < self.share < 1:
            return "<1%" if self.share < 0.01 else ">99%"
        return f"{self.share:.0%}"

    @property
    def bar(self) -> str:
        """For notes."""
        whole, eighths = divmod(round(self.length * _TEXT_BAR * 8), 8)
        return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()


class BlockRow(Struct):
    """One block, or the sum of those that are too small to list."""

    depth: int
    name: str  # below another row, the rest of its path
    remark: Text
    amounts: list[Amount]  # parameters, then multiply-adds
    times: int = 1
    address: str | None = None


def _name(block: CostBlock, parent: CostBlock) -> str:
    """Within the first of its parents. Repeats go by their numbers: `layers.1–5`."""
    prefix = f"{parent.paths[0]}.".removeprefix(".")
    paths = [path.removeprefix(prefix) for path in block.paths if path.startswith(prefix)]
    return shortened(", ".join(paths_in_brief(paths)), 80)


def _remark(analysed: AnalysedRun, block: CostBlock) -> Text:
    say = analysed.say
    remarks: list[object] = [block.kind] if block.kind else []
    if block.is_own_part:
        remarks += [say.text("blocks.own"), *([say.some(block.own, 3)] if block.own else [])]
    if not block.is_used:
        remarks.append(say.text("blocks.unused"))
    if block.shares:
        remarks.append(say.text("blocks.shares", names=say.some(block.shares, 2)))
    return say.joined(remarks, "list.dot")


def _listed(parent: CostBlock, depth: int = 0) -> Iterator[tuple[CostBlock, CostBlock, int]]:
    for block in parent.shown:
        yield block, parent, depth
        yield from _listed(block, depth + 1)


def block_rows(analysed: AnalysedRun) -> list[BlockRow]:
    """Empty if there is only one block, which would repeat the totals."""
    outline = analysed.outline
    whole = blocks_of(analysed.tree, outline.roots, module_path(analysed.focus or ""))
    listed = list(_listed(whole))
    if len(listed) < 2:
        return []
    totals = whole.parameters or 1, whole.multiply_adds or 1
    small = sorted(whole.shown, key=lambda each: each.parameters / totals[0] + each.multiply_adds / totals[1])
    left_out = set(small[: -_MAX_ROWS + 1]) if len(small) > _MAX_ROWS else set()

    rows, numbers = [], []
    for block, parent, depth in listed:
        if block not in left_out:
            row = BlockRow(depth, _name(block, parent), _remark(analysed, block), [])
            row.times = len(block.paths) // len(parent.paths)
            if block.call:
                row.address = page_address(analysed, block.call) or address_of(analysed, block.call)
            rows.append(row)
            numbers.append((block.parameters, block.multiply_adds))
    if left_out:
        rows.append(BlockRow(0, "", analysed.say.text("blocks.others", count=len(left_out)), []))
        numbers.append((sum(b.parameters for b in left_out), sum(b.multiply_adds for b in left_out)))
    longest = [max(column) or 1 for column in zip(*numbers)]
    for row, pair in zip(rows, numbers):
        row.amounts = [Amount(n, n / total, n / most) for n, total, most in zip(pair, totals, longest)]
    return rows
