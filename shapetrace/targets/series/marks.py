"""Time marks: the calendar features that forecasting libraries pass beside a series."""

import re

import numpy as np

# The fields of each frequency's `timeF` marks, and the step of a toy series at that frequency.
_DAILY = ("weekday", "day", "yearday")
_FREQUENCIES: dict[str, tuple[tuple[str, ...], np.timedelta64]] = {
    "s": (("second", "minute", "hour", *_DAILY), np.timedelta64(1, "s")),
    "t": (("minute", "hour", *_DAILY), np.timedelta64(15, "m")),
    "h": (("hour", *_DAILY), np.timedelta64(1, "h")),
    "d": (_DAILY, np.timedelta64(1, "D")),
    "b": (_DAILY, np.timedelta64(1, "D")),
    "w": (("day", "week"), np.timedelta64(7, "D")),
    "m": (("month",), np.timedelta64(1, "M")),
    "q": (("month",), np.timedelta64(3, "M")),
    "a": (("month",), np.timedelta64(12, "M")),  # the libraries' embeddings take one, and their loaders fail
}
_SPELLINGS = {"min": "t", "me": "m", "ms": "m", "qe": "q", "qs": "q", "y": "a", "ye": "a", "ys": "a"}
# The lowest and highest value of each field, which `timeF` maps to -0.5 and 0.5.
_RANGES = {
    "second": (0, 59), "minute": (0, 59), "hour": (0, 23), "weekday": (0, 6),
    "day": (1, 31), "yearday": (1, 366), "week": (1, 53), "month": (1, 12),
}  # fmt: skip
_TOY_START = np.datetime64("2021-03-01")
_TOY_SAMPLES_APART = 1087  # steps; a prime, so that no field of the calendar comes round


def frequency_of(freq: object, otherwise: str = "h") -> str:
    """The letter for a `freq` setting, as `t` for `15min`. `otherwise` is for one that the libraries lack."""
    unit = re.sub(r"^\d+|-.*", "", str(freq)).lower()
    unit = _SPELLINGS.get(unit, unit)
    return unit if unit in _FREQUENCIES else otherwise


def mark_names(freq: object, embed: object) -> tuple[str, ...]:
    """The calendar field in each column of the marks."""
    if embed == "timeF":
        return _FREQUENCIES[frequency_of(freq)][0]
    return ("month", "day", "weekday", "hour") + ("quarter_hour",) * (frequency_of(freq) == "t")


def time_marks(dates: np.ndarray, freq: object, embed: object) -> np.ndarray:
    """One row for each date: fractions from -0.5 to 0.5 if `embed` is `timeF`, or else whole numbers."""
    fields, names = _calendar(dates), mark_names(freq, embed)
    marks = np.stack([fields[name] for name in names], axis=-1).astype(float)
    if embed != "timeF":
        return marks
    low, high = np.transpose([_RANGES[name] for name in names])
    return (marks - low) / (high - low) - 0.5


def frequency_between(dates: np.ndarray) -> str:
    """The `freq` whose marks tell these dates apart, going by their usual distance."""
    seconds = np.median(np.diff(dates) / np.timedelta64(1, "s")) if len(dates) > 1 else 3600
    return "sthdwm"[np.searchsorted([60, 3600, 86400, 7 * 86400, 28 * 86400], seconds, "right")]


def toy_dates(samples: int, steps: int, freq: object) -> np.ndarray:
    """`[samples, steps]`, evenly spaced. Each sample begins at another point of the calendar."""
    frequency = frequency_of(freq)
    counts = _TOY_SAMPLES_APART * np.arange(samples)[:, None] + np.arange(steps)
    if frequency == "b":
        return np.busday_offset(_TOY_START, counts)
    step = _FREQUENCIES[frequency][1]
    return _TOY_START.astype(f"M8[{np.datetime_data(step.dtype)[0]}]") + step * counts


def _calendar(dates: np.ndarray) -> dict[str, np.ndarray]:
    def count(moments: np.ndarray, unit: str, within: str) -> np.ndarray:
        return (moments.astype(f"M8[{unit}]") - moments.astype(f"M8[{within}]")).astype(np.int64)

    days = dates.astype("M8[D]")
    weekday = (days.astype(np.int64) + 3) % 7  # day 0 was a Thursday
    thursday = days + (3 - weekday).astype("m8[D]")  # whose year an ISO week belongs to
    return {
        "second": count(dates, "s", "m"),
        "minute": count(dates, "m", "h"),
        "quarter_hour": count(dates, "m", "h") // 15,
        "hour": count(dates, "h", "D"),
        "weekday": weekday,
        "day": count(dates, "D", "M") + 1,
        "yearday": count(dates, "D", "Y") + 1,
        "week": count(thursday, "D", "Y") // 7 + 1,
        "month": count(dates, "M", "Y") + 1,
    }
