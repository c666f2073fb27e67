"""Synthetic models to try: a healthy one, and one whose population drifts."""

import numpy as np
from scipy.special import expit

import chartwise
from chartwise.calibration import log_odds
from chartwise.numerics.arrays import FloatArray
from chartwise_service.monitoring.prediction_log import PredictionBatch, write_batches
from chartwise_service.monitoring.store import clock, streams
from chartwise_service.registry.records import Entry
from chartwise_service.services import Services

NAME = "demo"
DRIFTING_NAME = "demo-drifting"
EXAMPLE_ROW = {"taxon_a": 880, "taxon_b": 1000, "taxon_c": 300, "taxon_d": 120}
_DESCRIPTIONS = {
    NAME: "Synthetic data, for demonstration only.",
    DRIFTING_NAME: "Synthetic data that drifts, for demonstration only.",
}
_SPEC = {
    "kind": "chart",
    "geometry": "simplex",
    "directions": "pls",
    # A choice makes the chart tune itself, which gives it validation figures to drift from.
    "support_size": [120, 200],
    "dimension": 1,
    "ridge": 1,
}
_DAYS, _DRIFTING_DAYS, _LONGEST_DELAY_DAYS = 35, 18, 2
_VISITS_PER_DAY = 200
_VISITS = _VISITS_PER_DAY * _DAYS


def seed_demo(services: Services) -> None:
    """Add each model unless one of its name exists, and weeks of records unless it has some."""
    model = None
    for name, description in _DESCRIPTIONS.items():
        if not services.catalog.refresh_model(name).entries:
            model = model or _fit()
            services.versions.add(name, model, description)
        entry = next(iter(services.catalog.refresh_model(name).entries.values()))
        with services.database.read() as connection:
            has_records = streams.last_recorded_at(connection, entry.id, name, entry.version)
        ours = services.versions.version(name, entry.version).description == description
        if ours and not has_records:
            model = model or _fit()
            _add_records(services, entry, model)


def _fit() -> chartwise.Model:
    random = np.random.default_rng(0)
    counts, lead = _draw(random, np.zeros(2000))
    # The risk rises as the second taxon overtakes the first.
    y = random.random(len(lead)) < 1 / (1 + np.exp(1 - 10 * lead))
    return chartwise.fit(_SPEC, counts, y.astype(float), features=list(EXAMPLE_ROW))


def _draw(random: np.random.Generator, drift: FloatArray) -> tuple[FloatArray, FloatArray]:
    """A row for each degree of drift, from 0 to 1. With drift, the rarest taxon blooms."""
    n_rows = len(drift)
    lead = random.uniform(-0.2, 0.2, n_rows)
    bloom = 0.3 * (random.random(n_rows) < 0.6 * drift)
    shares = [1 - np.maximum(lead, 0), 1 + np.minimum(lead, 0)]
    shares += [random.uniform(0.1, 0.5, n_rows), random.uniform(0.1, 0.14, n_rows) + bloom]
    return np.round(1000 * np.column_stack(shares), 1), lead


def _add_records(services: Services, entry: Entry, model: chartwise.Model) -> None:
    random = np.random.default_rng(1)
    days_ago = np.sort(random.uniform(0, _DAYS, _VISITS))[::-1]
    drift = np.clip(1 - days_ago / _DRIFTING_DAYS, 0, 1) ** 0.5 * (entry.model == DRIFTING_NAME)
    X = _draw(random, drift)[0]
    outputs = model.predict(X)
    ids = [f"synthetic-{visit}" for visit in range(_VISITS)]
    times = (clock.now() - days_ago * 86_400e6).astype(np.int64).tolist()
    batches = [
        PredictionBatch(entry, at, outputs, ids, None, [row]) for row, at in enumerate(times)
    ]
    write_batches(services.monitoring.store, batches)
    for start in range(0, _VISITS, _VISITS_PER_DAY):
        day = slice(start, start + _VISITS_PER_DAY)
        services.monitoring.columns.counter.add_past(entry.id, model, X[day], times[day])

    risk = expit(log_odds(outputs["probability"]) + 1.2 * drift)
    y = (random.random(_VISITS) < risk).astype(float)
    known = np.flatnonzero(days_ago > random.uniform(0, _LONGEST_DELAY_DAYS, _VISITS))
    # As if each had come in time.
    services.monitoring.outcomes.add(
        entry.model, [ids[visit] for visit in known], y[known], overwrite=False, now=times[0]
    )
