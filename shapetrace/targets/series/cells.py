"""Turns a table's cells into numbers and dates, or names the row and column of one that is neither."""

import re
from typing import Any

import numpy as np
import pandas as pd

from shapetrace.errors import UsageError
from shapetrace.targets.messages import one_line

# A number for each decimal mark, perhaps with its thousands set apart.
_NUMBERS = {
    mark: re.compile(
        rf"[-+−]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{other}'’\s]\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_MISSING = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none")
_DAY_AND_TIME = (
    r"^\s*(.*?)(?:[\sT,]*(?<!\d)(\d\d?:\d\d(?::[\d.]+)?(?:\s*[AaPp][Mm])?)\s*(?:Z|UTC|GMT|[-+][\d:]+)?)?\s*$"
)
# Ways to write a day, once all that lies between its parts is one space.
_DAY_FORMATS = {
    "ymd": ("%Y %m %d", "%y %m %d", "%Y%m%d", "%Y %m", "%Y", "%Y %b %d"),
    "dmy": ("%d %m %Y", "%d %m %y", "%d %b %Y", "%d %b %y"),
    "mdy": ("%m %d %Y", "%m %d %y", "%b %d %Y", "%b %Y", "%m %Y"),
}


def fault_at(column: pd.Series, is_faulty: Any, problem: str) -> UsageError:
    """The error for the first faulty cell, whose text goes in place of `{cell}`."""
    faulty = column[np.asarray(is_faulty)]
    problem = problem.replace("{cell}", repr(one_line(faulty.iloc[0], 60)))
    return UsageError(f"row {faulty.index[0]}, column {one_line(column.name, 60)}: {problem}")


def is_number(text: str) -> bool:
    return any(number.fullmatch(text) for number in _NUMBERS.values())


def decimal_mark(cells: list[str], delimiter: str) -> str:
    """The mark that fits these cells. `1.234` and `1,234` fit both, and count only where custom is plain."""
    marked = [cell for cell in cells if ("," in cell or "." in cell) and is_number(cell)]
    if not any("," in cell for cell in marked) and delimiter != ";":
        return "."
    fits = {mark: [cell for cell in marked if number.fullmatch(cell)] for mark, number in _NUMBERS.items()}
    if len(fits["."]) != len(fits[","]):
        return max(fits, key=lambda mark: len(fits[mark]))
    if doubtful := [cell for cell in fits["."] if "." in cell or delimiter != ";"]:
        raise UsageError(
            f"in {doubtful[0]!r} the mark may set off decimals or thousands. Save the file with commas "
            "between columns, decimal points and no thousands separators."
        )
    return "," if fits[","] else "."


def numbers_of(column: pd.Series, decimal: str) -> np.ndarray:
    numbers = column
    if column.dtype.kind not in "iuf":
        # A long file is parsed in pieces, and those without text are numbers already.
        numbers = column.map(lambda cell: cell if type(cell) in (int, float) else _number(str(cell), decimal))
    values = numbers.to_numpy(float)
    if (is_faulty := ~np.isfinite(values)).any():
        cell = column[is_faulty].iloc[0]
        if pd.isna(cell) or str(cell).strip().lower() in _MISSING:
            raise fault_at(column, is_faulty, "the value is missing. Fill it in, or remove the row.")
        advice = "Remove this column of text." if is_faulty.all() else "Correct it."
        raise fault_at(column, is_faulty, f"{{cell}} is not a number. {advice}")
    return values


def _number(text: str, decimal: str) -> float:
    if not _NUMBERS[decimal].fullmatch(text.strip()):
        return np.nan
    return float(re.sub(rf"[^-\deE{decimal}]", "", text.replace("−", "-")).replace(",", "."))


def counts_rows(column: pd.Series) -> bool:
    """Whether it runs from 0 or 1 in even steps, as an index or a clock in seconds does."""
    if pd.to_numeric(column.iloc[0], errors="coerce") not in (0, 1):
        return False
    steps = np.diff(pd.to_numeric(column.astype(str), errors="coerce").to_numpy(float))
    return bool(steps.size and steps[0] > 0 and np.allclose(steps, steps[0]))


def dates_of(column: pd.Series, order: str | None) -> np.ndarray | None:
    """The dates as written, whatever their time zone. None if the column only counts the rows."""
    if column.isna().any():
        raise fault_at(column, column.isna(), "the date is missing. Fill it in, or remove the row.")
    texts = column.astype(str)
    if counts_rows(texts):
        return None
    parts = texts.str.extract(_DAY_AND_TIME, flags=re.DOTALL)
    day_of_row, days = pd.factorize(parts[0])
    time_of_row, clocks = pd.factorize(parts[1].fillna("0:00"))
    times = pd.to_datetime("1970-01-01 " + clocks, format="mixed", errors="coerce").to_numpy("M8[ms]")
    since_midnight = (times - np.datetime64("1970-01-01"))[time_of_row]
    days = days.str.replace(r"[\W年月日]+", " ", regex=True).str.strip()
    days = days.str.replace(r"([A-Za-z]{3})[a-z]+", r"\1", regex=True)  # July is Jul
    readings = [
        (
            name,
            pd.to_datetime(days, format=form, errors="coerce").to_numpy("M8[ms]")[day_of_row]
            + since_midnight,
        )
        for name, forms in _DAY_FORMATS.items()
        for form in forms
        if order in (None, name) or form.startswith("%Y") or "%b" in form
    ]
    return _only_reading(column, readings)


def _only_reading(column: pd.Series, readings: list[tuple[str, np.ndarray]]) -> np.ndarray:
    faults = min((np.isnat(dates) for _, dates in readings), key=np.sum)
    if faults.any():
        raise fault_at(column, faults, "{cell} is not a date. Write dates alike, as in 2016-07-01 13:00.")
    whole = [(order, dates) for order, dates in readings if not np.isnat(dates).any()]
    (order, dates), *rivals = [reading for reading in whole if _runs_one_way(reading[1])] or whole
    for other_order, other in rivals:
        if (differs := dates != other).any():
            first, second = (each[differs][0].astype("M8[D]") for each in (dates, other))
            choice = f"Add --date-order {order} or --date-order {other_order}."
            raise fault_at(column, differs, f"{{cell}} may be {first} or {second}. {choice}")
    return dates


def _runs_one_way(dates: np.ndarray) -> bool:
    days = dates.astype("M8[D]")  # within a day, clocks may be put back
    return bool((days[1:] >= days[:-1]).all() or (days[1:] <= days[:-1]).all())
