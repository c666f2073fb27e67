import threading

import pytest

from chartwise import InvalidInput
from chartwise.numerics.threads import map_slices, thread_count


def test_slices_cover_the_rows_in_order(monkeypatch):
    monkeypatch.setenv("CHARTWISE_THREADS", "3")
    parts = map_slices(lambda rows: range(1000)[rows], 1000, row_cost=100)
    assert len(parts) > 3
    assert [row for part in parts for row in part] == list(range(1000))


def test_small_work_stays_on_the_calling_thread(monkeypatch):
    monkeypatch.setenv("CHARTWISE_THREADS", "3")
    assert map_slices(lambda rows: threading.get_ident(), 100, 1) == [threading.get_ident()]


def test_the_first_failing_slice_is_reported(monkeypatch):
    def work(rows):
        if rows.start >= 400:
            raise ValueError(rows.start)

    monkeypatch.setenv("CHARTWISE_THREADS", "2")
    with pytest.raises(ValueError, match=r"^400$"):
        map_slices(work, 1000, row_cost=100)


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5"])
def test_a_bad_thread_count_is_named(setting, monkeypatch):
    monkeypatch.setenv("CHARTWISE_THREADS", setting)
    with pytest.raises(InvalidInput, match="CHARTWISE_THREADS"):
        thread_count()
