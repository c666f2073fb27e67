from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartwise.data.dates import AmbiguousDate, day_comes_first, is_date, parse_date

times = st.datetimes(datetime(1970, 1, 1), datetime(2068, 1, 1)).map(
    lambda time: time.replace(second=0, microsecond=0, tzinfo=UTC)
)
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y"]
TIMES = [" %H:%M", "T%H:%M:%S.000Z", " %I:%M %p", " %H:%M:%S UTC", " %H:%M+00:00"]


@given(times, st.sampled_from(DATES), st.sampled_from(TIMES))
def test_spellings_that_settle_themselves(time, date, clock):
    assert parse_date(time.strftime(date + clock)) == time.timestamp()


@given(times, st.sampled_from(["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d/%m/%y", "%d.%m.%y"]))
def test_day_and_month_in_either_order(time, spelling):
    midnight = time.replace(hour=0, minute=0).timestamp()
    swapped = spelling.replace("d", "_").replace("m", "d").replace("_", "m")
    assert parse_date(time.strftime(spelling), True) == midnight
    assert parse_date(time.strftime(swapped), False) == midnight
    settled = True if time.day > 12 else None
    assert day_comes_first(["2024-01-01", "01/02/2024", time.strftime(spelling)]) is settled


def test_zones():
    assert parse_date("2024-03-01T12:00+02:00") == parse_date("1 March 2024 10:00")


def test_an_open_order_is_never_guessed():
    with pytest.raises(AmbiguousDate):
        parse_date("01/02/2024")
    assert parse_date("02/02/2024") == parse_date("2024-02-02")
    with pytest.raises(ValueError, match="month"):
        parse_date("01/13/2024", day_first=True)


@pytest.mark.parametrize("text", ["May", "1.2.10", "10-20-30", "2024-13-01", "12:30", "Box 2024"])
def test_what_is_no_date(text):
    assert not is_date(text)
