import subprocess
import sys

import matplotlib
import numpy as np
import pytest

import chartwise
from chartwise import InvalidInput, plots
from chartwise.plots.catalog import PLOTS
from tests.core.plots.looking import ON_SURFACE, TUNED, draw_all, seam_rows, texts, words
from tests.core.samples import reloaded

PROJECTION = {"scree", "scores", "loadings", "correlations"}
LDA = {"regions", "scores", "reliability", "roc"}


def fitted(spec, **more):
    return chartwise.fit(spec, *seam_rows(), **more)


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ({"kind": "pca"}, PROJECTION),
        ({"kind": "pca", "select": {"method": "north"}}, PROJECTION | {"selection"}),
        ({"kind": "eof"}, PROJECTION | {"gaps", "convergence"}),
        ({"kind": "dineof"}, PROJECTION | {"gaps", "convergence"}),
        ({"kind": "spca", "n_features": 2}, PROJECTION | {"screening"}),
        ({"kind": "ispca"}, PROJECTION | {"screening"}),
        ({"kind": "discriminant"}, LDA),
        ({"kind": "discriminant", "method": "class_mean_pca"}, {"scores"}),
        ({"kind": "logistic"}, {"reliability", "roc"}),
        ({"kind": "linear"}, set()),
        (ON_SURFACE, {"slice", "unfolding", "statuses"}),
        (ON_SURFACE | {"unfold": False}, {"slice", "statuses"}),
        (TUNED, {"slice", "unfolding", "statuses", "tuning", "reliability", "roc"}),
    ],
)
def test_each_kind_offers_its_plots(spec, names):
    assert set(plots.available(fitted(spec))) == names


def test_a_pipeline_offers_its_steps_plots_in_their_own_columns():
    steps = [{"kind": "dineof"}, {"kind": "pca", "n_components": 2}, {"kind": "discriminant"}]
    model = fitted({"kind": "pipeline", "steps": steps}, features=["a", "b", "c", "dee"])

    offers = plots.available(model)

    assert {"gaps", "scree_step0", "scores_step0", "scree", "scores_step1"} | LDA <= set(offers)
    assert offers["scree"].title == "Variance by component (step 1, pca)"
    assert "dee" in words(plots.draw(model, "loadings"))
    assert "component 2" in words(plots.draw(model, "regions"))


def test_plots_that_reveal_training_rows_say_so():
    def revealing(spec):
        return {name for name, offer in plots.available(fitted(spec)).items() if offer.shows_rows}

    assert revealing({"kind": "dineof"}) == {"scores", "gaps"}
    assert revealing({"kind": "pca", "dual": True}) == {"scores", "loadings", "correlations"}
    assert revealing({"kind": "discriminant"}) == {"regions", "scores"}
    assert revealing(TUNED) == {"slice", "unfolding"}


def test_every_plot_explains_itself_and_needs_no_option():
    for plot in PLOTS:
        assert plot.description.endswith(".") and ". " not in plot.description
        offer = plots.Offer(plot.name, plot.title, plot.description, False, plot, None)
        assert offer.checked({}) == plot.options()
        assert all({"description", "default"} <= each.keys() for each in offer.options.values())


@pytest.mark.parametrize(
    ("spec", "name", "options", "cause"),
    [
        ({"kind": "pca"}, "slice", {}, "no plot 'slice'; it offers 'scree'"),
        ({"kind": "pca"}, "scree", {"name": 1}, "no option 'name'; it takes 'max_components'"),
        ({"kind": "pca"}, "scree", {"max_components": 0}, ">= 1 - at `max_components`"),
        ({"kind": "pca"}, "scores", {"components": [1, 5]}, "from 1 to 4"),
        ({"kind": "pca"}, "scores", {"components": "2,2"}, "distinct"),
        ({"kind": "pca"}, "scores", {"components": "a"}, "Expected `int`"),
        ({"kind": "pca"}, "scores", {"components": [1], "view": "pairs"}, "two components"),
        ({"kind": "pca"}, "loadings", {"grid": (3, 2)}, "product is 4"),
        (ON_SURFACE, "slice", {"column": "e"}, "one of 'a', 'b', 'c', 'd', or a position from 0"),
        (ON_SURFACE, "slice", {"column": -1}, "from 0 to 3"),
        (ON_SURFACE, "slice", {"seam": "a"}, "another column"),
        (ON_SURFACE | {"geometry": "euclidean"}, "slice", {"column": 0, "seam": 1}, "composition"),
        (ON_SURFACE, "unfolding", {"row": 120}, "from 0 to 119"),
    ],
)
def test_bad_requests_name_the_cause(spec, name, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        plots.draw(fitted(spec, features=list("abcd")), name, **options)


def test_options_may_be_text_or_numpy_values():
    offer = plots.find(fitted({"kind": "pca"}), "loadings")

    assert offer.checked({"grid": "2, 2", "max_columns": "3"}) == offer.checked(
        {"grid": np.array([2, 2]), "max_columns": np.int64(3)}
    )


def test_a_stored_model_gives_the_same_bytes_and_settings_stay_as_they_were():
    model, settings = fitted({"kind": "discriminant"}), dict(matplotlib.rcParams)

    assert draw_all(model) == draw_all(reloaded(model))
    assert dict(matplotlib.rcParams) == settings


def test_a_figure_renders_in_both_formats_and_in_a_notebook():
    figure = plots.draw(fitted({"kind": "pca"}), "scree")

    assert "Variance by component" in texts(plots.render(figure, "svg"))
    assert plots.render(figure, "png").startswith(b"\x89PNG")
    assert figure._repr_png_()[0].startswith(b"\x89PNG")
    with pytest.raises(InvalidInput, match="'svg' or 'png'"):
        plots.render(figure, "pdf")


def test_listing_needs_no_matplotlib_and_drawing_no_pyplot():
    script = """
import sys, chartwise
from chartwise import plots
model = chartwise.fit({"kind": "pca"}, [[1, 2], [3, 5], [4, 4]])
assert [offer.options for offer in plots.available(model).values()]
assert "matplotlib" not in sys.modules
plots.render(plots.draw(model, "scree"))
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
