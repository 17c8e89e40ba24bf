"""Reads a CSV file of series, wide or in TFB's long layout, into columns of equal length."""

import csv
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from shapetrace.errors import UsageError
from shapetrace.targets.messages import one_line
from shapetrace.targets.series.cells import counts_rows, decimal_mark, fault_at, is_number

MAX_BYTES = 1 << 30
_HEAD_ROWS = 100  # which tell the delimiter, the header and the decimal mark
_INDEX_NAMES = ("", "unnamed: 0", "index", "id", "step", "t")
_DATE_NAMES = ("date", "datetime", "date time", "date_time", "timestamp", "ds", "time")


@dataclass
class RawTable:
    """A file's cells, not yet checked. Each column has its name, and its rows' numbers as its index."""

    channels: dict[str, pd.Series]
    dates: pd.Series | None
    decimal: str
    is_long: bool = False
    has_header: bool = True


def read_table(path: Path) -> RawTable:
    if not path.is_file():
        raise UsageError("there is no such file.")
    if path.stat().st_size > MAX_BYTES:
        raise UsageError("the file is over 1 GB. Keep fewer rows or columns.")
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return _read(path)
    except OSError as error:
        raise UsageError(f"cannot read the file: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError("the file is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise UsageError(
            f"the file is not a table: {one_line(str(error).rpartition('C error:')[2])}."
        ) from None


def _read(path: Path) -> RawTable:
    delimiter, head = _head(path)
    top = _first_table_row(head)
    has_header = _is_header(head[top])
    if not has_header and any(map(any, head[:top])):  # that was no title, then
        raise UsageError(
            f"row {top + 1} has more columns than the header names. Name each, "
            "and put semicolons between columns if the numbers have decimal commas."
        )
    skipped = top + has_header
    names = [" ".join(name.split()) for name in head[top]] if has_header else []
    names += [""] * (max(map(len, head[top:])) - len(names))
    keys = [name.lower() for name in names]
    is_long = {"data", "cols"} <= set(keys)
    date_places = _date_places(keys, head[skipped:])
    text_places = date_places + ([keys.index("cols")] if is_long else [])
    numbers = [cell for row in head[skipped:] for place, cell in enumerate(row) if place not in text_places]
    decimal = decimal_mark(numbers, delimiter)

    frame = pd.read_csv(
        path,
        encoding="utf-8-sig",
        compression=None,
        sep=delimiter,
        decimal=decimal,
        skiprows=skipped,
        names=range(len(names)),
        dtype=dict.fromkeys(text_places, "category"),
        skipinitialspace=True,
        skip_blank_lines=False,  # so that rows keep their numbers
        keep_default_na=False,
        na_values=[""],
    )
    frame.index += skipped + 1
    frame = frame.dropna(how="all")
    if frame.empty:
        raise UsageError("the file has no rows of data.")

    columns = [frame[place].rename(name or f"no. {place + 1}") for place, name in enumerate(names)]
    dates = columns[date_places[0]] if date_places else None
    if dates is not None and len(date_places) > 1:
        dates = dates.astype("string").str.cat(columns[date_places[1]].astype("string"), " ")
    if is_long:
        return _from_long(columns[keys.index("data")], columns[keys.index("cols")], dates, decimal)
    has_row_numbers = has_header and keys[0] in _INDEX_NAMES and counts_rows(columns[0])
    channels = [
        column
        for place, column in enumerate(columns)
        if place not in date_places
        and not (place == 0 and has_row_numbers)
        and (names[place] or column.notna().any())
    ]
    for column in channels if has_header else ():
        if column.name not in names:
            raise fault_at(
                column, column.notna(), "{cell} is in a column with no name. Name it, or remove it."
            )
    if not channels:
        raise UsageError("the file has no column of numbers. Put commas, semicolons or tabs between columns.")
    ((name, count),) = Counter(column.name for column in channels).most_common(1)
    if count > 1:
        raise UsageError(f"{count} columns are called {one_line(name, 60)}. Give each a name of its own.")
    return RawTable({str(column.name): column for column in channels}, dates, decimal, has_header=has_header)


def _head(path: Path) -> tuple[str, list[list[str]]]:
    """The delimiter, and the first rows."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(islice(file, _HEAD_ROWS))
    if not any(re.search(r"\w", line) for line in lines):
        raise UsageError("the file has no rows of data.")
    for delimiter in "\t;|,":  # the comma is last, since it may be the decimal mark
        rows = [
            [cell.strip() for cell in row]
            for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        ]
        if _width(rows) > 1:
            break
    return delimiter, rows


def _width(rows: list[list[str]]) -> int:
    """How far most rows are filled."""
    widths = [max(place for place, cell in enumerate(row, 1) if cell) for row in rows if any(row)]
    return sorted(widths)[len(widths) // 2]


def _first_table_row(head: list[list[str]]) -> int:
    """Titles and remarks above a table fill few of its columns."""
    width = _width(head)
    return next(
        (
            number
            for number, row in enumerate(head)
            if any(row) and len(row) >= width and 2 * sum(map(bool, row[1:])) >= width - 1
        ),
        0,
    )


def _is_header(row: list[str]) -> bool:
    """Names may be numbers, as in `date,0,1,OT`, and as pandas numbers columns: `0,1,2`."""
    cells = list(filter(None, row))
    is_data = all(map(is_number, cells[1:])) and (is_number(cells[0]) or _is_like_date(cells[0]))
    return not is_data or (len(cells) > 1 and cells == list(map(str, range(len(cells)))))


def _is_like_date(cell: str) -> bool:
    return not is_number(cell) and bool(re.search(r"\d{4}\D\d|\d\W+\d{4}|\d\W\w+\W\d", cell))


def _date_places(keys: list[str], rows: list[list[str]]) -> list[int]:
    """The column of dates, and that of the times of day if they have their own."""
    first = dict(enumerate(next(filter(any, rows), [])))
    named = [keys.index(name) for name in _DATE_NAMES if name in keys]
    places = (named or [place for place, cell in first.items() if _is_like_date(cell)])[:1]
    clocks = [place for place, cell in first.items() if re.match(r"\d\d?:\d\d", cell)]
    return places + clocks[:1] if places and clocks[:1] != places else places


def _from_long(values: pd.Series, names: pd.Series, dates: pd.Series | None, decimal: str) -> RawTable:
    if names.isna().any():
        raise fault_at(names, names.isna(), "the name of the series is missing.")
    groups = values.groupby(names.map(lambda name: " ".join(name.split())), sort=False, observed=True)
    channels = {str(name): column.rename(f"{values.name} ({name})") for name, column in groups}
    (first_name, first), *others = channels.items()
    advice = "Give every series the same dates."
    expected = None if dates is None else dates.loc[first.index]
    for name, other in others:
        if len(other) != len(first):
            counts = f"has {len(other)} rows, and {first_name!r} has {len(first)}"
            raise fault_at(names, names.index == other.index[0], f"the series {{cell}} {counts}. {advice}")
        if dates is not None and expected is not None:
            own = dates.loc[other.index]
            if (differs := own.array != expected.array).any():
                problem = f"{name!r} has {{cell}} where {first_name!r} has {expected[differs].iloc[0]!r}."
                raise fault_at(own, differs, f"{problem} {advice}")
    return RawTable(channels, expected, decimal, is_long=True)
