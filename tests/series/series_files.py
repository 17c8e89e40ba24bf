"""Small CSV files, and the inputs that `run` cuts from them."""

from datetime import datetime, timedelta

from shapetrace.targets import prepare

SIZES = {"seq_len": 6, "label_len": 3, "pred_len": 2}


def rows(count=40, step=timedelta(hours=12), start=datetime(2016, 7, 1)):
    """A date and three numbers. No column is a multiple of another, so that scaling keeps them apart."""
    return [(start + step * n, n + 0.5, n * n / 4 - 3, 1000.25 + 7 * (n % 5)) for n in range(count)]


def wide(table=None, header="date,a,b,OT", date="%Y-%m-%d %H:%M:%S", number=str, delimiter=","):
    lines = [delimiter.join([f"{day:{date}}", *map(number, values)]) for day, *values in table or rows()]
    return "\n".join([header.replace(",", delimiter), *lines]) + "\n"


def long(table=None, names=("a", "b", "OT")):
    lines = [
        f"{row[0]},{row[place]},{name}" for place, name in enumerate(names, 1) for row in table or rows()
    ]
    return "\n".join(["date,data,cols", *lines]) + "\n"


def from_text(folder, text, settings=None, name="series.csv", target="dlinear", **options):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return prepare(target, False, SIZES | (settings or {}), data=folder / name, **options)
