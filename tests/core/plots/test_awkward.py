"""Odd names, degenerate models and huge tables. A layout that collapses warns, and so fails."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chartwise
from chartwise import plots
from chartwise.plots.text import MAX_LABEL_CHARS, display_name, width
from tests.core.plots.looking import CHART, ON_SURFACE, TUNED, draw_all, keyed, seam_rows, texts
from tests.core.samples import clouds

NAMES = [r"$\frac{$ in US$", "<script>&</script>", "菌\0\x1b\u202e\n🦠", "W" * 5000]
SPECS = [
    {"kind": "pca", "select": {"method": "loocv"}},
    {"kind": "pca", "select": {"method": "north"}},
    {"kind": "pca", "dual": True},
    {"kind": "eof"},
    {"kind": "dineof"},
    {"kind": "spca", "n_features": 1},
    {"kind": "ispca"},
    *({"kind": "discriminant", "method": each} for each in ("lda", "qda", "fisher")),
    {"kind": "discriminant", "method": "class_mean_pca"},
    {"kind": "logistic"},
    CHART | {"geometry": "standardized"},
    ON_SURFACE | {"fallback": "abstain"},
    TUNED,
]


@given(st.text(st.characters(), max_size=500))
def test_any_name_becomes_one_short_printable_line(name):
    text = display_name(name)

    assert text.strip() and text.isprintable() and width(text) <= MAX_LABEL_CHARS + 1


@pytest.mark.parametrize(
    "spec", [{"kind": "spca", "n_features": 2}, {"kind": "discriminant"}, ON_SURFACE]
)
def test_names_and_labels_stay_text(spec):
    X, y = seam_rows()
    model = chartwise.fit(spec, X, np.array(["$x^$", "_control"])[y], features=NAMES)

    found = {text for svg in draw_all(model).values() for text in texts(svg)}

    assert {"$x^$", "_control"} <= found
    assert all(text.isprintable() and len(text) < 100 for text in found)
    if spec["kind"] == "spca":
        assert {NAMES[0], NAMES[1], "菌 🦠"} <= found
        assert plots.render(plots.draw(model, "loadings"), "png")


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("spec", [{"kind": "spca", "n_features": 2}, TUNED])
def test_lineages_keep_their_last_rank_and_nothing_leaves_the_sheet(spec, narrow):
    genera = ["g__Blautia", "g__Dorea", "g__Roseburia", "g__Lachnoanaerobaculum"]
    lineage = "k__Bacteria; p__Firmicutes; c__Clostridia; o__Clostridiales; {}; s__"
    X, y = seam_rows()
    labels = np.array(["bacterial vaginosis", "low Nugent score"])[y]
    model = chartwise.fit(spec, X, labels, features=[*map(lineage.format, genera)])

    found = []
    for name, offer in plots.available(model).items():
        figure = offer.draw(offer.checked({}), narrow=narrow)
        found += texts(plots.render(figure))
        # At a PNG's resolution, as coarse pixels widen the letters.
        figure.set_dpi(192)
        figure.draw_without_rendering()
        assert figure.bbox_inches.count_contains(figure.get_tightbbox().corners()) == 4, name
    assert any(text.endswith("g__Blautia") for text in found)


def degenerate_table(flaw, n_rows, n_columns):
    X = np.random.default_rng(0).uniform(0.1, 1, (n_rows, n_columns))
    if flaw == "constant column":
        X[:, 0] = 1
    elif flaw == "equal rows":
        X[:] = X[0]
    elif flaw == "rank one":
        X = X[:, :1] * X[0]
    elif flaw == "empty column and row":
        X[:, -1] = X[0] = np.nan
    elif flaw == "single entries":
        X = 1.0 * (X.max(axis=1, keepdims=True) == X)
    return {"huge": X * 1e90, "tiny": X * 1e-120, "offset": X + 1e15}.get(flaw, X)


FLAWS = "constant column", "equal rows", "rank one", "empty column and row", "single entries"
FLAWS += "huge", "tiny", "offset", "none"


@settings(max_examples=30)
@given(
    st.sampled_from(SPECS),
    st.sampled_from(FLAWS),
    st.sampled_from([2, 4, 40]),
    st.sampled_from([1, 2, 5]),
    st.booleans(),
)
def test_a_degenerate_model_draws_all_that_it_offers(spec, flaw, n_rows, n_columns, narrow):
    try:
        X = degenerate_table(flaw, n_rows, n_columns)
        model = chartwise.fit(spec, X, np.arange(n_rows) % 2)
    except chartwise.InvalidInput:
        return

    for name, svg in draw_all(model, narrow).items():
        assert plots.find(model, name).title in texts(svg)
        assert not any("nan" in text.split() for text in texts(svg))


@pytest.mark.parametrize(
    ("spec", "shape", "n_classes"),
    [
        ({"kind": "eof", "n_components": 3}, (100_000, 3), 0),
        ({"kind": "pca"}, (100_000, 3), 100),
        ({"kind": "spca", "n_features": 400}, (12, 50_000), 2),
        ({"kind": "discriminant"}, (12, 50_000), 3),
        ({"kind": "discriminant", "method": "qda"}, (3000, 2), 100),
        (ON_SURFACE, (100_000, 3), 2),
    ],
)
def test_plots_of_huge_tables_stay_small(spec, shape, n_classes):
    X, y = clouds(*shape, max(n_classes, 1))
    model = chartwise.fit(spec, np.abs(X), y.astype(str) if n_classes else None)

    for name in plots.available(model):
        figure = plots.draw(model, name)
        assert max(len(plots.render(figure, format)) for format in ("svg", "png")) < 1e6, name
        assert figure.get_figheight() < 1.3 * figure.get_figwidth()
        if n_classes == 100 and name == "scores":
            assert keyed(figure)[-1] == "93 other classes"


def test_maps_of_pure_noise_stay_small():
    model = chartwise.fit({"kind": "pca", "n_components": 4}, clouds(6, 90_000, 1)[0])

    figure = plots.draw(model, "loadings", grid=(300, 300))

    assert max(len(plots.render(figure, format)) for format in ("svg", "png")) < 1e6
