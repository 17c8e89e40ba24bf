"""A file as people save it gives the run that the clean one gives, or a message that names the cause."""

import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pytest
from series_files import from_text, long, rows, wide

from shapetrace.errors import UsageError
from shapetrace.targets.series import table

CLEAN = wide()
HEADER, *LINES = CLEAN.splitlines()


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def lines(*parts):
    return "\n".join(parts)


SAME = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": wide(delimiter="\t"),
    "semicolons": wide(delimiter=";"),
    "decimal commas": wide(delimiter=";", number=lambda number: str(number).replace(".", ",")),
    "thousands points": wide(delimiter=";", number=german, date="%d.%m.%Y %H:%M"),
    "thousands commas": wide(number=lambda number: f'"{number:,}"'),
    "quoted decimal commas": wide(number=lambda number: f'"{german(number)}"'),
    "minus signs": wide(number=lambda number: str(number).replace("-", "−")),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": lines("", HEADER, "", *LINES[:3], ",,,", "  ", *LINES[3:], ",,,"),
    "title": lines("Oil temperature,,,", "Exported today", "", HEADER, *LINES),
    "delimiter hint": "sep=;\n" + wide(delimiter=";"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "row numbers": lines(f",{HEADER}", *(f"{n},{line}" for n, line in enumerate(LINES))),
    "newest first": lines(HEADER, *LINES[::-1]),
    "dates with no name": wide(header=",a,b,OT"),
    "times apart": wide(header="Date,Time,a,b,OT", date="%d/%m/%Y,%H:%M:%S"),
    "midnight left out": CLEAN.replace(" 00:00:00", ""),
    "iso with a zone": wide(date="%Y-%m-%dT%H:%M:%S+02:00"),
    "slashes": wide(date="%Y/%m/%d %H:%M").replace("/0", "/"),
    "american": wide(date="%m/%d/%y %I:%M %p"),
    "month names": wide(date='"%B %d, %Y %H:%M"'),
    "chinese": wide(date="%Y年%m月%d日 %H:%M"),
    "long": long(),
    "long by date": lines("date,data,cols", *sorted(long().splitlines()[1:], key=lambda line: line[:19])),
    "long with a remark": long().replace("\n", ",x\n"),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_is_read_as_it_was_meant(tmp_path, form):
    data = from_text(tmp_path, SAME[form]).request.data
    assert data.channels == ("a", "b", "OT")
    assert data.values.tolist() == [list(row[1:]) for row in rows()]
    assert data.dates.tolist() == [row[0] for row in rows()]


def with_line(number, text):
    return lines(HEADER, *LINES[: number - 2], text, *LINES[number - 1 :])


FAULTY = {
    "row 5, column b: the value is missing": with_line(5, "2016-07-02 12:00:00,1,,3"),
    "row 6, column OT: the value is missing": "\n" + with_line(5, "2016-07-02 12:00:00,1,2,NA"),
    "row 5, column a: 'inf' is not a number": with_line(5, "2016-07-02 12:00:00,inf,2,3"),
    "row 5, column a: '12 kW' is not a number. Correct": with_line(5, "2016-07-02 12:00:00,12 kW,2,3"),
    "row 5, column no. 5: '4.0' is in a column with no name": with_line(5, "2016-07-02 12:00:00,1,2,3,4"),
    "row 5, column date: the date is missing": with_line(5, ",1,2,3"),
    "row 5, column date: '2016-07-32 12:00:00' is not a date": with_line(5, "2016-07-32 12:00:00,1,2,3"),
    "row 5 is dated earlier": with_line(5, "2015-07-02 12:00:00,1,2,3"),
    "row 42, column date: 'Total' is not a date": CLEAN + "Total,1,2,3",
    "row 2, column site: 'north' is not a number. Remove": lines(
        f"{HEADER},site", *(f"{line},north" for line in LINES)
    ),
    "row 3, column date: '2016-07-01 00:00:00' comes again": lines(HEADER, *sorted(LINES * 2)),
    "row 2 has more columns than the header names": wide(number=german),
    "2 columns are called a": wide(header="date,a,a,OT"),
    "in '1.100' the mark may set off decimals or thousands": wide(delimiter=";", number=lambda _: "1.100"),
    "its 8 rows of data .the last is row 9. are too few.* need 9": wide(rows(8)),
    "row 42, column data .b.: the value is missing": long().replace(",-3.0,", ",,"),
    "row 82, column cols: the series 'OT' has 39 rows": long().rsplit("\n", 2)[0],
    "row 42, column date: 'b' has '2015": long().replace("2016-07-01 00:00:00,-3.0", "2015-07-01,-3.0"),
    "no rows of data": HEADER,
    "has no rows": "",
    "not UTF-8": CLEAN.encode("utf-16"),
}


@pytest.mark.parametrize("message", FAULTY)
def test_a_fault_is_named(tmp_path, message):
    with pytest.raises(UsageError, match=f"series.csv: .*{message}"):
        from_text(tmp_path, FAULTY[message])


def test_a_date_that_reads_two_ways_needs_its_order(tmp_path):
    text = wide(rows(12, timedelta(days=1), datetime(2024, 2, 1)), date="%d/%m/%Y")
    with pytest.raises(UsageError, match=r"'01/02/2024' may be 2024-02-01 or 2024-01-02. Add --date-order"):
        from_text(tmp_path, text)
    assert from_text(tmp_path, text, date_order="dmy").request.data.dates[1] == np.datetime64("2024-02-02")
    assert from_text(tmp_path, text, date_order="mdy").request.data.dates[2] == np.datetime64("2024-03-02")


def test_a_late_cell_with_the_other_decimal_mark_is_not_misread(tmp_path):
    text = wide(rows(200), delimiter=";", number=german).replace(";199,5;", ";199.5;")
    with pytest.raises(UsageError, match=r"row 201, column a: '199.5' is not a number"):
        from_text(tmp_path, text)


@pytest.mark.parametrize(("header", "channels"), [("", ()), ("0,1,2\n", ("0", "1", "2"))])
def test_a_file_of_numbers_alone_has_zero_marks(tmp_path, header, channels):
    prepared = from_text(tmp_path, header + lines(*(line[20:] for line in LINES)), scale=False)
    assert prepared.request.data.channels == channels
    assert prepared.args[0][0, 0].tolist() == [0.5, -3, 1000.25]
    assert not prepared.args[1].any()
    assert "data_undated" in [notice.kind for notice in prepared.notices]


def test_a_file_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_BYTES", 100)
    monkeypatch.delattr(table, "_read")
    with pytest.raises(UsageError, match="over 1 GB"):
        from_text(tmp_path, CLEAN)


def test_a_run_without_a_file_does_not_import_pandas():
    code = (
        "import sys, shapetrace.targets as t; t.prepare('dlinear', True); assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_text_in_a_column_that_is_not_used_does_no_harm(tmp_path):
    text = wide(header="date,site,b,OT", number=lambda number: "1.125" if number > 999 else '"Oslo, NO"')
    assert from_text(tmp_path, text, {"features": "S"}).request.data.values.tolist() == [[1.125]] * 40
