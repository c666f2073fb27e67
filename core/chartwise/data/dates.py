"""Dates and times as people write them, in seconds since 1970. A time without a zone is in UTC."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

import numpy as np

_EPOCH = datetime(1970, 1, 1)
_ZONED_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MONTHS = [
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
]
_YEAR = r"(?P<year>\d{4}|\d\d)"
_NAME = r"(?P<name>[a-z]{3,9})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[ap]m)?"
    r" ?(?:utc|gmt|z|(?P<zone>[-+]\d\d(?::?\d\d)?))?)?"
)
_SPELLINGS = [
    re.compile(date + _TIME, re.IGNORECASE | re.ASCII)
    for date in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        r"(?P<year>\d{4})[-/](?P<month>\d\d)",
        r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{4})",
        # 24-01-15 may start with its year, and 1.2.10 is a version.
        r"(?P<first>\d\d?)/(?P<second>\d\d?)/(?P<year>\d\d)",
        r"(?P<first>\d\d)\.(?P<second>\d\d)\.(?P<year>\d\d)",
        rf"(?:[a-z]{{3,9}}, )?{_DAY}[- ]?{_NAME}[-, ]*{_YEAR}",
        rf"(?:[a-z]{{3,9}}, )?{_NAME} {_DAY},? {_YEAR}",
        rf"{_NAME}[-/ ](?P<year>\d{{4}})",
        rf"(?P<year>\d{{4}})[-/ ]{_NAME}",
        rf"{_NAME}-(?P<year>(?P<day_or_year>\d\d))",
    )
]
_TIMESTAMP = re.compile(r"\s*-?\d{9,}(\.\d*)?\s*")
_SHORT_DATE = re.compile(r"(\d\d)/(\d\d?)/(\d\d)(?!\d)")


class AmbiguousDate(ValueError):
    """A date that can be read in two ways, such as 01/02/2024. The argument says what is open."""


def parse_date(text: str, day_first: bool | None = None) -> float:
    """Raise ValueError unless the text is a date.

    >>> parse_date("1970-01-02"), parse_date("2 Jan 1970 1:00 AM"), parse_date("2/1/70", True)
    (86400.0, 90000.0, 86400.0)
    """
    # Python would read the digits of 1704121200000 as a time in December 1704.
    if is_timestamp(text):
        raise ValueError(text)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = datetime.fromisoformat(_as_iso(text.strip(), day_first))
    return (time - (_ZONED_EPOCH if time.tzinfo else _EPOCH)).total_seconds()


def iso_date(seconds: float) -> str:
    """The shortest ISO 8601 text for a time.

    >>> iso_date(86400), iso_date(90000)
    ('1970-01-02', '1970-01-02T01:00')
    """
    time = np.datetime64(round(min(max(seconds, -9e12), 9e12) * 1e6), "us")
    return str(np.datetime_as_string(time, unit="auto"))


def is_timestamp(text: str) -> bool:
    """Whether this is a number so long that it may count seconds, or less, since 1970."""
    return bool(_TIMESTAMP.fullmatch(text))


def _may_start_with_year(text: str) -> bool:
    """Whether a date such as 23/05/17 is also one as yy/mm/dd."""
    if not (found := _SHORT_DATE.match(text.strip())):
        return False
    try:
        datetime(2000 + int(found[1]), int(found[2]), int(found[3]))
    except ValueError:
        return False
    return True


def is_date(text: str) -> bool:
    try:
        parse_date(text)
    except ValueError as error:
        return isinstance(error, AmbiguousDate)
    return True


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """What the first date that can be read in only one way says of the others.

    >>> day_comes_first(["01/02/2024", "13/02/2024"]), day_comes_first(["01/02/2024"])
    (True, None)
    """
    # Most dates start with their year.
    spelled = {text: _fields(text.strip()) for text in texts if not text[:4].isdigit()}
    dates = {text: fields for text, fields in spelled.items() if "first" in fields}
    if all(map(_may_start_with_year, dates)):
        # Days take many values, and more than years do.
        n_first, n_last = (len({each[at] for each in dates.values()}) for at in ("first", "year"))
        if n_first <= max(n_last, 12):
            return None
    for fields in dates.values():
        first, second = int(fields["first"]), int(fields["second"])
        if (first > 12) != (second > 12):
            return first > 12
    return None


def _fields(text: str) -> dict[str, str]:
    for spelling in _SPELLINGS:
        if found := spelling.fullmatch(text):
            return found.groupdict("")
    return {}


def _as_iso(text: str, day_first: bool | None) -> str:
    if not (fields := _fields(text)):
        return text
    day, month = int(fields.get("day", 1)), int(fields.get("month", 0))
    if name := fields.get("name", "").lower():
        month = next((at for at, each in enumerate(_MONTHS, 1) if each.startswith(name)), 0)
    if month and 0 < int(fields.get("day_or_year", 0)) <= 31:
        raise AmbiguousDate("whether the number is a day or a year")
    if "first" in fields:
        if day_first is None and _may_start_with_year(text) and fields["first"] != fields["year"]:
            raise AmbiguousDate("which is the day, which the month and which the year")
        first, second = int(fields["first"]), int(fields["second"])
        if day_first is None and first != second and 0 < first <= 12 and 0 < second <= 12:
            raise AmbiguousDate("which is the day and which the month")
        is_day = first > 12 if day_first is None else day_first
        day, month = (first, second) if is_day else (second, first)
    year, hour = int(fields["year"]), int(fields["hour"] or 0)
    if len(fields["year"]) == 2:
        # As POSIX reads them.
        year += 1900 if year >= 69 else 2000
    if half := fields["half"].lower():
        hour = hour % 12 + 12 * (half == "pm")
    return f"{year:04}-{month:02}-{day:02}T{hour:02}{fields['rest'] or ':00'}{fields['zone']}"
