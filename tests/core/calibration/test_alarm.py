import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from chartwise.calibration import Alarm, hashed_order

random = np.random.default_rng(0)
P = random.uniform(0.02, 0.98, 450)
Y = (random.random(450) < expit(logit(P) + 0.6)).astype(float)


def plain_e_value(n):
    lines = [(a, 1) for a in (-1, -0.4, 0.4, 1)] + [(0, b) for b in (0.4, 0.7, 1.5, 2.5)]
    total = 0
    for a, b in lines:
        other = expit(a + b * logit(P))
        ratios = np.where(Y == 1, other / P, (1 - other) / (1 - P))[:n]
        total += sum(ratios[100 * j :].prod() / ((j + 1) * (j + 2)) for j in range(9)) + 1 / 10
    return total / 8


def test_the_alarm_matches_a_plain_statement_of_the_e_process():
    for n in (0, 1, 99, 100, 101, 450):
        assert Alarm().update(P[:n], Y[:n]).status().e_value == pytest.approx(plain_e_value(n))
    first = next(n for n in range(450) if plain_e_value(n) >= 20)
    assert Alarm().update(P, Y).fired_at == first


@given(st.lists(st.integers(0, 450), max_size=8))
def test_batches_and_storage_change_nothing(cuts):
    alarm = Alarm()
    for rows in np.split(np.arange(450), sorted(cuts)):
        alarm = msgspec.json.decode(msgspec.json.encode(alarm.update(P[rows], Y[rows])), type=Alarm)
    assert alarm == Alarm().update(P, Y)


@given(st.sets(st.integers(0, 448)))
def test_awaited_outcomes_never_add_evidence(awaited):
    y = Y.copy()
    y[list(awaited)] = np.nan
    bound, complete = Alarm().update(P, y), Alarm().update(P, Y)
    assert bound.n == 450 - len(awaited)
    assert bound.status().e_value <= complete.status().e_value * (1 + 1e-9)


def test_the_e_value_is_that_at_the_last_pair():
    y = np.where(np.arange(450) < 200, Y, np.nan)
    assert Alarm().update(P, y).status().e_value == pytest.approx(plain_e_value(200))


@pytest.mark.parametrize(
    ("a", "b", "direction"),
    [(-1, 1, "too_high"), (1, 1, "too_low"), (0, 0.4, "too_extreme"), (0, 2.5, "too_cautious")],
)
def test_it_finds_the_onset_and_the_direction(a, b, direction):
    random = np.random.default_rng(1)
    z = random.normal(-0.5, 1.5, 3000)
    y = random.random(3000) < expit(np.append(z[:2000], a + b * z[2000:]))
    status = Alarm().update(expit(z), y.astype(float)).status()
    assert (status.direction, status.onset) == (direction, None)
    assert abs(status.onset_at - 2000) <= 100 and status.fired_at > 2000


def test_it_stays_finite_and_stays_on():
    alarm = Alarm().update(np.zeros(20_000), np.ones(20_000))
    assert np.isfinite([*alarm.log_wealth, alarm.status().e_value]).all()
    fired = Alarm().update(P, Y)
    later = fired.update(np.full(9000, 0.3), (random.random(9000) < 0.3).astype(float)).status()
    assert later.e_value < 20
    assert (later.firing, later.fired_at) == (True, fired.fired_at)


def test_abstentions_are_not_counted():
    assert Alarm().update(np.array([np.nan]), np.array([1.0])) == Alarm()


def test_the_hashed_order_depends_on_the_ids_alone():
    ids = np.array([f"id-{row}" for row in range(200)])
    order = hashed_order(ids)
    assert ids[order].tolist() == ids[::-1][hashed_order(ids[::-1])].tolist()
    assert abs(np.corrcoef(order, np.arange(200))[0, 1]) < 0.2
