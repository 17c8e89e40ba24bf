"""The series of `--data`, chosen, split and scaled as Time-Series-Library and TFB do."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shapetrace.errors import UsageError
from shapetrace.privacy import typed_text
from shapetrace.records.schema import Notice
from shapetrace.targets.messages import did_you_mean, one_line, some_of
from shapetrace.targets.series.marks import frequency_between, frequency_of
from shapetrace.targets.settings import Settings

_ETT_MONTH = {"h": 30 * 24, "m": 30 * 24 * 4}  # rows; ETT trains on 12 months and validates on 4
_TFB_SHORTER_TRAINING = re.compile(r"ETT[hm][12]|PEMS0[3478]|AQShunyi|AQWan|Solar")


@dataclass(frozen=True)
class DataFile:
    """The channels of a CSV file that a run uses. A `Request` holds it, and windows are cut from it."""

    path: Path
    values: np.ndarray  # [row, channel], as in the file
    dates: np.ndarray | None
    rows: np.ndarray  # each row's number in the file
    channels: tuple[str, ...]  # empty if the file has no header
    target: int | None  # with features=MS
    borders: dict[str, int]  # the rows at which val and test begin
    start: int | str  # a row, or one of `borders`
    scales: bool

    @property
    def settings(self) -> dict[str, Any]:
        """Those that the file decides, unless the user gives them."""
        frequency = {} if self.dates is None else {"freq": frequency_between(self.dates)}
        return {"enc_in": self.values.shape[1], **frequency}

    def error(self, problem: str) -> UsageError:
        return UsageError(f"--data {self.path}: {problem}")

    def check_channels(self, enc_in: object, advice: str) -> None:
        if type(enc_in) is int and enc_in != (count := self.values.shape[1]):
            names = some_of(self.channels, 8) or "unnamed"
            raise self.error(f"it gives {count} series ({names}), but enc_in is {enc_in}. {advice}")

    def add_to(self, settings: Settings) -> None:
        settings.require_kind("enc_in", int)
        self.check_channels(
            settings.given.get("enc_in"), "Leave enc_in out, or take one with --set features=S."
        )
        if not frequency_of(freq := settings.given.get("freq", "h"), otherwise=""):
            raise self.error(f"freq={freq} has no time marks. Leave it out, or use s, t, h, d, b, w or m.")
        settings.given = self.settings | settings.given
        settings.used.update(settings.given.keys() & {"enc_in", "freq", "features", "target", "data"})

    def rows_for(self, samples: int, past: int, future: int) -> slice:
        """The rows of a batch whose windows begin one row apart, as an unshuffled loader's do."""
        first = self.borders[self.start] - past if isinstance(self.start, str) else self.start
        count, needed = len(self.values), past + future + samples - 1
        if first < 0 or first + needed > count:
            advice = f"Use --start {count - needed} or less." if needed <= count else "Lower them with --set."
            raise self.error(
                f"its {count} rows of data (the last is row {self.rows.max()}) are too few: seq_len={past}, "
                f"pred_len={future} and B={samples} need {needed}, from --start {self.start} on. {advice}"
            )
        if self.dates is not None:
            dates = self.dates[first : first + needed]
            if (backwards := np.flatnonzero(dates[1:] < dates[:-1])).size:
                row = self.rows[first + backwards[0] + 1]
                raise self.error(f"row {row} is dated earlier than the one before. Sort the rows by date.")
        return slice(first, first + needed)

    def scaled(self, rows: slice) -> np.ndarray:
        if not self.scales:
            return self.values[rows]
        training = self.values[: max(self.borders["val"], 1)]
        deviation = np.where(np.ptp(training, axis=0) > 0, training.std(axis=0), 1)
        return (self.values[rows] - training.mean(axis=0)) / deviation

    def notices(self, rows: slice) -> list[Notice]:
        """Where the windows lie, and how they were scaled."""
        where = {"file": typed_text(self.path.name), "start": str(rows.start), "count": str(len(self.values))}
        training = {"count": str(min(self.borders["val"], len(self.values)))}
        notices = [Notice("data_file", where)]
        notices.append(Notice("data_scaled", training) if self.scales else Notice("data_unscaled"))
        if self.dates is not None and (uneven := _first_uneven(self.dates[rows])) is not None:
            notices.append(Notice("data_uneven", {"row": str(self.rows[rows][uneven])}))
        return notices


def _first_uneven(dates: np.ndarray) -> int | None:
    """The first date that repeats or follows a gap. Months differ in length, and weekends may be left out."""
    days = dates.astype("M8[D]")
    is_weekdays = frequency_between(dates) == "d" and np.is_busday(days).all()
    steps = np.busday_count(days[:-1], days[1:]) if is_weekdays else np.diff(dates).astype(np.int64)
    uneven = np.flatnonzero(~np.isclose(steps, np.median(steps), rtol=0.15)) if steps.size else steps
    return int(uneven[0]) + 1 if uneven.size else None


def read_data_file(
    path: Path, given: Mapping[str, Any], start: int | str, scales: bool, date_order: str | None
) -> DataFile:
    """`given` are the user's settings, of which `features`, `target` and `data` count, as in a loader."""
    from shapetrace.targets.series.cells import dates_of, fault_at, numbers_of  # pandas is slow to import
    from shapetrace.targets.series.table import read_table

    data_set = given["data"] if isinstance(given.get("data"), str) else path.stem
    features = given["features"] if isinstance(given.get("features"), str) else "M"
    if features not in ("M", "S", "MS"):
        raise UsageError(f"features must be M, S or MS, not {features!r}. Correct it with --set features=M.")
    try:
        table = read_table(path)
        dates = None if table.dates is None else dates_of(table.dates, date_order)
        if dates is not None and (repeats := np.append(False, dates[1:] == dates[:-1])).mean() >= 0.4:
            problem = (
                "{cell} comes again, as many dates do. Give each date one row, and each series a column."
            )
            raise fault_at(table.dates, repeats, problem)
        keeps_order = features == "M" and (table.is_long or bool(_ett_month(data_set)))
        names = _with_target_last(list(table.channels), given.get("target"))
        names = list(table.channels) if keeps_order else names[-1:] if features == "S" else names
        values = np.stack([numbers_of(table.channels[name], table.decimal) for name in names], axis=1)
    except UsageError as error:
        raise UsageError(f"--data {path}: {error}") from None

    order = slice(None, None, -1 if dates is not None and (dates[1:] < dates[:-1]).all() else 1)
    return DataFile(
        path=path,
        values=values[order],
        dates=None if dates is None else dates[order],
        rows=table.channels[names[0]].index.to_numpy()[order],
        channels=tuple(one_line(name, 200) for name in names) if table.has_header else (),
        target=len(names) - 1 if features == "MS" else None,
        borders=dict(zip(("val", "test"), _borders(len(values), data_set, table.is_long))),
        start=start,
        scales=scales,
    )


def _with_target_last(names: list[str], given: object) -> list[str]:
    target = str(given) if given is not None else "OT" if "OT" in names else names[-1]
    if target not in names:
        hint = did_you_mean(target, names) or f" Its columns are: {some_of(names)}."
        raise UsageError(f"it has no column {target!r}, which target names.{hint}")
    return [name for name in names if name != target] + [target]


def _ett_month(data_set: str) -> int:
    """0 for any other data set."""
    match = re.fullmatch(r"ett([hm])[12]", data_set.lower())
    return _ETT_MONTH[match[1]] if match else 0


def _borders(count: int, data_set: str, is_long: bool) -> tuple[int, int]:
    if is_long:
        test = int(0.8 * count)
        return int(test * (0.75 if _TFB_SHORTER_TRAINING.fullmatch(data_set) else 0.875)), test
    if month := _ett_month(data_set):
        return 12 * month, 16 * month
    return int(count * 0.7), count - int(count * 0.2)
