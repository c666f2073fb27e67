"""Tuned charts: the grid, the choice, the validation and the workers."""

from dataclasses import replace

import joblib
import msgspec
import numpy as np
import pytest
from scipy.special import expit, logit

import chartwise
from chartwise import InvalidArtifact, InvalidInput, Limits
from chartwise.charts.family import Bernoulli
from chartwise.charts.metric import Metric
from chartwise.kinds.base import FitContext
from tests.core.charts.tables import FIXED, answers, bytes_held, saved, study_rows
from tests.core.samples import reloaded

X, Y, _ = study_rows(200, 0)
QUERIES, _, TRUTH = study_rows(300, 1)
OPTIONS = ("geometry", "metric", "directions", "support_size", "dimension", "ridge")
PLAIN = {"geometry": "standardized", "support_size": [15, 60]}


def tuned(X, y, *, groups=None, weights=None, context=None, **options):
    spec = {"kind": "chart", **options}
    return chartwise.fit(spec, X, y, groups=groups, weights=weights, context=context)


def alone(listed, X, y, **data):
    """A member or a candidate, as a model of its own."""
    return tuned(X, y, **data, **{name: listed[name] for name in OPTIONS})


@pytest.fixture(scope="module")
def model():
    return tuned(X, Y, geometry=["simplex", "standardized"])


@pytest.mark.parametrize("n_noise_columns", [0, 500])
def test_it_is_the_recalibrated_average_of_the_members_that_it_lists(n_noise_columns):
    noise = np.random.default_rng(0).random((500, n_noise_columns)) / 20
    table, queries = np.c_[X, noise[:200]], np.c_[QUERIES, noise[200:]]
    model = tuned(table, Y, geometry="compositional", global_models=[])
    summary, got = model.summary(), answers(model, queries)
    parts = [answers(alone(member, table, Y), queries) for member in summary["members"]]
    weights = np.array([member["weight"] for member in summary["members"]])
    mean = weights @ [logit(part["probability"]).clip(-12, 12) for part in parts]
    expected = expit(summary["intercept"] + summary["slope"] * mean)
    np.testing.assert_allclose(got["probability"], expected, atol=1e-6)
    np.testing.assert_allclose(got["fallback_share"], weights @ [p["fallback"] for p in parts])


def test_a_row_is_a_fallback_when_most_of_its_members_are():
    table = np.random.default_rng(0).random((400, 3))
    y = table[:, 0] / table.max(axis=1) + table[:, 1] > 1.3
    options = FIXED | {"support_size": [8, 12, 20, 30], "fallback": "abstain"}
    got = answers(chartwise.fit(options, table[:300], y[:300]), table[300:])
    assert ((got["fallback_share"] > 0) & (got["fallback_share"] < 1)).any()
    np.testing.assert_array_equal(got["fallback"], got["fallback_share"] > 0.501)
    np.testing.assert_array_equal(got["fallback"], got["status"] != "converged")
    np.testing.assert_array_equal(got["fallback"], np.isnan(got["probability"]))


def test_each_loss_is_that_of_a_chart_rebuilt_from_the_folds_training_rows():
    folds = [list(range(0, 200, 3)), list(range(1, 200, 3))]
    weights, scored = 1 + Y, np.concatenate(folds)
    options = {"geometry": ["simplex", "aitchison_standardized"], "metric": ["plain", "sparse"]}
    options |= {"support_size": [20, 70], "dimension": [0, 1, 3], "folds": folds}
    candidates = tuned(X, Y, weights=weights, **options).summary()["candidates"]
    assert len(candidates) == 2 * 2 * 2 * (1 + 2 * 2 * 2)
    assert [c["loss"] for c in candidates] == sorted(c["loss"] for c in candidates)
    for candidate in candidates[::3]:
        p = []
        for rows in folds:
            kept = np.delete(np.arange(200), rows)
            chart = alone(candidate, X[kept], Y[kept], weights=weights[kept])
            p += answers(chart, X[rows])["probability"].tolist()
        loss = np.average((p - Y[scored]) ** 2, weights=weights[scored])
        assert candidate["loss"] == pytest.approx(loss, abs=1e-6)


def test_a_single_holdout_tunes_and_validates():
    spec = FIXED | {"dimension": [1, 2, 3], "folds": [list(range(140, 200))]}
    summary = chartwise.fit(spec, X, Y).summary()
    assert sorted(candidate["dimension"] for candidate in summary["candidates"]) == [1, 2, 3]
    assert summary["validation"]["n"] == 60


def test_equal_candidates_count_once_and_as_the_simplest():
    options = PLAIN | {"support_size": 40, "dimension": [3, 1, 2], "ridge": 1}
    summary = tuned(X[:, :1], Y, **options).summary()
    assert [(member["dimension"], member["weight"]) for member in summary["members"]] == [(1, 1)]


def test_the_validation_has_shares_and_baselines(model):
    validation = model.summary()["validation"]
    assert validation["n"] == len(X) and not model.warnings
    assert sum(validation["status_shares"].values()) == pytest.approx(1)
    assert validation["status_shares"].keys() == validation["by_status"].keys()
    assert validation["out_of_support_share"] < 0.1
    baselines = validation["baselines"]
    assert baselines["global_constant"] == pytest.approx(Y.var())
    assert max(validation["brier"], baselines["local_constant"]) < baselines["global_constant"]


@pytest.mark.parametrize("shape", [(60, 5), (200, 10), (80, 300)])
def test_noise_shows_no_skill(shape):
    random = np.random.default_rng(0)
    table = random.normal(size=shape)
    model = tuned(table, random.random(len(table)) < 0.4)
    validation = model.summary()["validation"]
    assert validation["brier"] > 0.97 * validation["baselines"]["global_constant"]
    assert "no clear skill" in model.warnings[0]
    assert answers(model, random.normal(size=shape))["probability"].std() < 0.08


def test_repeated_subjects_pass_for_skill_only_without_their_groups():
    random = np.random.default_rng(0)
    groups = np.arange(300) // 5
    table = random.normal(size=(60, 6))[groups] + random.normal(0, 0.01, (300, 6))
    y = (random.random(60) < 0.5)[groups]
    assert not tuned(table, y, **PLAIN).warnings
    assert "no clear skill" in tuned(table, y, groups=groups, **PLAIN).warnings[0]


def test_prevalence_shifts_the_model_and_reweights_its_validation():
    plain, shifted = (tuned(X, Y, prevalence=share, **PLAIN) for share in (None, 0.05))
    before, after = (logit(answers(each, QUERIES)["probability"]) for each in (plain, shifted))
    assert after - before == pytest.approx(logit(0.05) - logit(Y.mean()))
    assert shifted.summary()["validation"]["uncertainty"] == pytest.approx(0.05 * 0.95)


def test_any_number_of_workers_gives_the_same_artifact(monkeypatch):
    artifacts = set()
    for threads in "13":
        monkeypatch.setenv("CHARTWISE_THREADS", threads)
        artifacts.add(saved(tuned(X, Y)))
    with joblib.parallel_config(backend="loky", n_jobs=2):
        artifacts.add(saved(tuned(X, Y)))
    assert len(artifacts) == 1


def test_progress_rises():
    shares = []
    tuned(X, Y, context=FitContext(report_progress=shares.append), **PLAIN)
    assert len(shares) >= 5 and shares == sorted(shares) and shares[0] > 0 and shares[-1] <= 1


def test_a_saved_model_gives_the_same_answers_and_summary(model):
    loaded = reloaded(model)
    np.testing.assert_equal(*(answers(m, QUERIES, model.fit.extras) for m in (model, loaded)))
    assert loaded.summary() == model.summary()


@pytest.mark.parametrize(
    "metric",
    [
        Metric("plain", np.array([0]), None, np.ones((1, 1))),
        Metric("sparse", np.array([6]), None, np.ones((1, 1))),
        Metric("sparse", np.array([-1]), None, np.ones((1, 1))),
        Metric("sparse", np.array([0, 1]), None, np.ones((1, 1))),
        Metric("ranks", np.array([0]), np.ones((1, 3)), np.ones((1, 2))),
        Metric("ranks", np.array([0]), np.ones((1, 0)), np.ones((1, 0))),
        Metric("linear", np.array([0]), None, np.ones((1, 1)), np.ones((1, 2))),
        Metric("linear", np.array([0]), None, np.ones((1, 1)), np.ones((0, 1))),
    ],
)
def test_a_damaged_metric_is_refused_at_load(model, metric):
    change = msgspec.structs.replace
    first, *others = model.fit.views
    fit = change(model.fit, views=(change(first, metric=metric), *others))
    with pytest.raises(InvalidArtifact):
        reloaded(replace(model, contents=change(model.contents, fit=fit)))


def test_a_pipeline_tunes_on_its_scores():
    steps = [{"kind": "pca", "variance_threshold": 0.99}, {"kind": "chart", **PLAIN}]
    pipeline = chartwise.fit({"kind": "pipeline", "steps": steps}, X, Y)
    assert np.mean((answers(pipeline, QUERIES)["probability"] - TRUTH) ** 2) < TRUTH.var() / 2


@pytest.mark.parametrize(
    ("table", "warned"),
    [
        (X, False),
        (np.random.default_rng(0).poisson(X * 50), True),
        (X / X.sum(axis=1, keepdims=True), True),
        (X / X.sum(axis=1, keepdims=True) * np.r_[95, np.full(len(X) - 1, 100)][:, None], True),
        (np.random.default_rng(0).integers([18, 1, 0], [80, 6, 2], (len(X), 3)), False),
        (np.c_[2000 + np.arange(len(X)) % 20, X], False),
    ],
)
def test_counts_and_proportions_without_a_geometry_get_a_warning(table, warned):
    warnings = tuned(table, Y, support_size=30).warnings
    assert any("compositional" in warning for warning in warnings) == warned


RANDOM = np.random.default_rng(0)
AWKWARD = {
    "five rows": {"X": X[:5], "y": [0, 1, 0, 1, 1]},
    "one column": {"X": X[:, :1], "y": Y},
    "equal rows": {"X": np.ones((40, 3)), "y": Y[:40]},
    "binary columns": {"X": np.c_[np.ones(200), RANDOM.random((200, 4)) < 0.02], "y": Y},
    "repeated columns": {"X": np.tile(X[:, :2], 4), "y": Y},
    "separable": {"X": X, "y": X[:, 2] > 0.3},
    "two positives": {"X": X, "y": np.arange(200) < 2},
    "fractions": {"X": X, "y": X[:, 2]},
    "huge": {"X": X * 1e99, "y": Y},
    "tiny": {"X": X * 1e-200, "y": Y},
    "an outlier": {"X": np.vstack([X[1:], np.eye(6)[:1] * 1e100]), "y": Y},
    "mostly weightless": {"X": X, "y": Y, "weights": np.arange(200) < 12},
    "uneven weights": {"X": X, "y": Y, "weights": 10.0 ** RANDOM.uniform(-90, 90, 200)},
}


@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("geometry", [None, "compositional"])
def test_awkward_tables_give_finite_answers(case, geometry):
    model = reloaded(tuned(**AWKWARD[case], geometry=geometry))
    table = AWKWARD[case]["X"]
    got = answers(model, np.vstack([table[:5], table[0] * 0 + 1e100]), model.fit.extras)
    assert (got["lower"] <= got["probability"] + 1e-12).all()
    assert (got["probability"] <= got["upper"] + 1e-12).all()
    assert np.isfinite(got["explanation"]["slopes"]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X[:4], "y": [0, 1, 0, 1]}, "5 folds need at least 5 rows"),
        ({"groups": np.arange(200) % 3}, "at least 5 groups"),
        ({"y": Y * 0}, "single class"),
        ({"y": np.arange(200) == 0}, "each class needs rows in two folds"),
        ({"ridge": list(range(1000)), "dimension": list(range(1000))}, "the limit is 2,000"),
        ({"context": FitContext(Limits(candidates=10))}, "the limit is 10"),
        ({"dimension": []}, "spec.dimension"),
        ({"folds": [[3]]}, "at least two rows"),
        ({"X": np.vstack([X[1:], -X[:1]]), "geometry": "compositional"}, "row 199 has the neg"),
        ({"y": np.where(Y, "a", "b"), "prevalence": 0.1}, "named in positive"),
    ],
)
def test_what_cannot_be_tuned_is_refused(change, message):
    with pytest.raises(InvalidInput, match=message):
        tuned(**{"X": X, "y": Y} | change)


def test_a_sample_keeps_the_rare_class_and_stands_for_the_whole():
    y = (np.arange(10_000) % 100 == 0).astype(float)
    rows, stands_for = Bernoulli().sample(y, np.ones(len(y)), 500, seed=0)
    assert (len(rows), y[rows].sum()) == (500, 100)
    assert (stands_for.sum(), stands_for @ y[rows]) == pytest.approx((10_000, 100))


def test_oversampled_noise_shows_no_skill():
    noise = np.random.default_rng(0).normal(size=(120, 6))
    rows = np.r_[0:120, np.tile(np.arange(15), 6)]
    model = tuned(noise[rows], rows < 15, **PLAIN)
    assert "no clear skill" in model.warnings[0]


def test_a_neighbour_with_tied_counts_unfolds_as_if_it_were_just_off_the_seam():
    counts, queries = np.round(X * 50), QUERIES[:50]
    assert answers(tuned(counts, Y, **FIXED), queries)["fallback"].mean() > 0.5
    model = tuned(counts, Y, **FIXED | {"ridge": [1]})
    nudged = answers(tuned(counts + 1e-7 * np.arange(6), Y, **FIXED), queries)["probability"]
    summary = model.summary()
    expected = expit(summary["intercept"] + summary["slope"] * logit(nudged))
    assert answers(model, queries)["probability"] == pytest.approx(expected, abs=1e-6)
    assert answers(model, [[9, 9, 3, 1, 0, 0]])["status"] == ["tied_maxima"]


def test_the_members_indexes_keep_a_large_model_within_three_times_its_table(monkeypatch):
    random = np.random.default_rng(0)
    table = random.poisson(random.lognormal(2, 1, (3000, 40))) + 1.0
    y = random.random(3000) < expit(np.log(table[:, :20].sum(axis=1) / table[:, 20:].sum(axis=1)))

    def held_over_table():
        model = tuned(table, y, geometry="compositional", support_size=[120], dimension=1, ridge=1)
        return bytes_held(model) / table.nbytes

    assert held_over_table() > 4
    # Any table now counts as large.
    monkeypatch.setattr("chartwise.charts.tuning.SMALL_INDEX_BYTES", 0)
    assert held_over_table() <= 3
