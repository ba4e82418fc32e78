"""Reads a column of dates as people and programs write them. An ambiguous order of day and month is never guessed."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

from dateutil import parser

from ..configuration.errors import InvalidInputError
from .labels import MISSING_MARKS
from .table import is_blank

MAX_DATE_CHARACTERS = 80
SPREADSHEET_EPOCH = date(1899, 12, 30)

PERIOD_FORMATS: dict[str, Callable[[date], str]] = {
    "day": date.isoformat,
    "week": lambda day: "{}-W{:02}".format(*day.isocalendar()),
    "month": lambda day: f"{day:%Y-%m}",
    "quarter": lambda day: f"{day.year}-Q{(day.month + 2) // 3}",
    "year": lambda day: str(day.year),
}

# The date counts as it is written, so the time and its zone are removed. That also makes the cache effective.
_TIME_PATTERN = re.compile(
    r"(?:(?<=\d)T|\s+(?:at\s+)?|^)\d{1,2}(?::\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s*[ap]\.?m\b\.?)?|\s*[ap]\.?m\b\.?)"
    r"(?:\s*(?:Z\b|UTC|GMT|[A-Z]{1,3}[SDE]T\b))?(?:\s*[+-]\d\d(?::?\d\d)?\b)?(?:\s*\([^)]*\))?",
    re.IGNORECASE,
)
_NUMERIC_DATE_PATTERN = re.compile(r"(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d\d|\d{4})\.?")
_SERIAL_NUMBER_PATTERN = re.compile(r"(\d{5}|\d{9,10}|\d{12,13})(\.\d+)?")
_DEFAULTS = datetime(2001, 1, 1), datetime(2002, 3, 3)  # a field that differs between the two results was missing


class NotADateError(InvalidInputError):
    """A cell is no date in any order of day and month."""


def _remove_time(cell: object) -> str:
    return _TIME_PATTERN.sub(" ", str(cell)[:MAX_DATE_CHARACTERS]).strip(" ,")


def _parse_serial_number(digits: str) -> date:
    """Days as a spreadsheet counts them, or a Unix time in seconds or milliseconds."""
    if len(digits) == 5:
        return SPREADSHEET_EPOCH + timedelta(int(digits))
    return datetime.fromtimestamp(int(digits) / (1000 if len(digits) > 10 else 1), UTC).date()


@lru_cache(maxsize=16_384)
def _list_readings(text: str, needs_day: bool) -> dict[str, date]:
    """The date for each order in which it is valid. A text that has no order has the key ""."""
    if serial_number := _SERIAL_NUMBER_PATTERN.fullmatch(text):
        return {"": _parse_serial_number(serial_number[1])}
    readings = {}
    if numbers := _NUMERIC_DATE_PATTERN.fullmatch(text):
        for order in ("dmy", "mdy", "ymd"):
            codes = " ".join(
                f"%{'Y' if code == 'y' and len(part) == 4 else code}"
                for code, part in zip(order, numbers.groups(), strict=True)
            )
            with suppress(ValueError):
                readings[order] = datetime.strptime(" ".join(numbers.groups()), codes).date()
    elif not re.fullmatch(r"\d{6}", text):  # six digits may be in any order
        with suppress(ValueError, OverflowError):
            first, second = (parser.parse(text, default=default, ignoretz=True).date() for default in _DEFAULTS)
            is_swapped = re.fullmatch(r"\d{4}\D+(1[3-9]|[23]\d)\D+\d\d?", text)
            if (
                first.year > 1000
                and not is_swapped
                and (first == second or (not needs_day and first == second.replace(day=1)))
            ):
                readings[""] = first
    return readings


class DateReader:
    """
    Args:
        iter_cells: Iterates over the whole column. A date such as 25/03/2024 settles the order of all the others.
        order: "dmy", "mdy" or "ymd", for dates that are three numbers and do not start with a four-digit year.
        needs_day: Whether "March 2024" is an error.
    """

    def __init__(self, iter_cells: Callable[[], Iterable[object]], order: str | None, needs_day: bool) -> None:
        self._iter_cells, self._order, self._needs_day = iter_cells, order, needs_day

    def _infer_order(self, cell: object) -> str:
        is_ambiguous, possible_orders = False, {"dmy", "mdy", "ymd"}
        for other in self._iter_cells():
            readings = _list_readings(_remove_time(other), self._needs_day)
            possible_orders &= readings.keys() if readings and "" not in readings else possible_orders
            if len(possible_orders) <= 1:
                break
            is_ambiguous |= len({readings[order] for order in possible_orders & readings.keys()}) > 1
        if is_ambiguous and len(possible_orders) > 1:
            raise InvalidInputError(
                f"The order of day and month in dates such as {str(cell)!r} is ambiguous. "
                "Give --date_order dmy, mdy or ymd."
            )
        return min(possible_orders, default="dmy")

    def parse_date(self, cell: object) -> date | None:
        if isinstance(cell, date):
            return cell if cell == cell else None  # NaT differs from itself
        if is_blank(cell) or str(cell).strip().casefold() in (*MISSING_MARKS, "nat", "none", "-"):
            return None
        readings = _list_readings(_remove_time(cell), self._needs_day)
        if not readings:
            fields = "a year, a month and a day" if self._needs_day else "a year and a month"
            raise NotADateError(f"{str(cell)!r:.60} is not a date with {fields}.")
        if "" in readings:
            return readings[""]
        self._order = self._order or self._infer_order(cell)
        if self._order not in readings:
            raise InvalidInputError(
                f"{str(cell)!r} is not a date in the order {self._order}, which --date_order or the other rows give."
            )
        return readings[self._order]
