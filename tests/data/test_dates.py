"""Dates as people and programs write them."""

from datetime import date, datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentiheads.data.dates import DateReader


def parse_dates(cells, order=None, needs_day=True):
    reader = DateReader(lambda: cells, order, needs_day)
    return [None if (day := reader.parse_date(cell)) is None else day.isoformat()[:10] for cell in cells]


@pytest.mark.parametrize(
    "cell",
    [
        *(
            "2024-03-04",
            "2024/3/4",
            "20240304",
            "2024-03-04T23:59:01.5Z",
            "2024-03-04 23:30:09 -0800",
            "2024-03-04T01:00+09:00",
        ),
        *(
            "4 March 2024",
            "March 4th, 2024",
            "Mar 4, 2024 at 5pm",
            "04-Mar-24",
            "Mon Mar 04 11:35:52 +0000 2024",
            " 4 mar. 2024 ",
        ),
        *(
            45355,
            45355.75,
            1709553600,
            "1709553600000",
            datetime(2024, 3, 4, 12),
            date(2024, 3, 4),
            pd.Timestamp("2024-03-04"),
        ),
    ],
)
def test_unambiguous_date_needs_no_order(cell):
    assert parse_dates([cell]) == parse_dates([cell], "mdy") == ["2024-03-04"]


@pytest.mark.parametrize("cell", ["03/04/2024", "3.4.24", "03-04-2024 10:15 PM"])
def test_ambiguous_date_names_the_flag(cell):
    with pytest.raises(ValueError, match="--date_order"):
        parse_dates(["2024-03-25", "01/01/2024", cell])
    assert parse_dates([cell], "dmy") + parse_dates([cell], "mdy") == ["2024-04-03", "2024-03-04"]


def test_later_row_settles_the_order():
    assert parse_dates(["03/04/2024", "", "N/A", pd.NaT, "25/04/2024"]) == [
        "2024-04-03",
        None,
        None,
        None,
        "2024-04-25",
    ]
    with pytest.raises(ValueError, match="not a date in the order dmy"):
        parse_dates(["25/04/2024", "04/25/2024"])


@pytest.mark.parametrize("cell", ["yesterday", "March 4", "2024", "31/02/2024", "2024-13-01", "030424", "12", "10:15"])
def test_incomplete_or_invalid_date_is_an_error(cell):
    with pytest.raises(ValueError, match="is not a date"):
        parse_dates([cell], needs_day=False)


def test_month_without_a_day_serves_only_for_months():
    assert parse_dates(["March 2024", "2024-03", "03/2024"], needs_day=False) == ["2024-03-01"] * 3
    with pytest.raises(ValueError, match="and a day"):
        parse_dates(["March 2024"])


@given(
    st.lists(st.dates(date(1990, 1, 1), date(2050, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y %H:%M", "%y-%m-%d", "%Y-%m-%d", "%d %b %Y"]),
)
def test_dates_are_read_correctly_or_refused(days, layout):
    try:
        assert parse_dates([day.strftime(layout) for day in days]) == [day.isoformat() for day in days]
    except ValueError as error:
        assert "is ambiguous" in str(error)
