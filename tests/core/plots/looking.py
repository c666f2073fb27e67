"""Models to draw, and ways to read a drawing back."""

from xml.etree import ElementTree

import numpy as np

from chartwise import plots

CHART = {"kind": "chart", "directions": "pls", "support_size": 30, "dimension": 1, "ridge": 1}
ON_SURFACE = CHART | {"geometry": "simplex"}
TUNED = ON_SURFACE | {"dimension": [0, 1], "support_size": [15, 30]}


def seam_rows(n_rows=120, seed=0):
    """Compositions on the faces 0 and 1, whose outcome rises across the seam."""
    random = np.random.default_rng(seed)
    t = random.uniform(-0.2, 0.2, n_rows)
    rest = random.uniform(0.05, 0.2, (n_rows, 2))
    X = np.column_stack([np.minimum(1 - t, 1), np.minimum(1 + t, 1), rest])
    return X, (t + random.normal(0, 0.08, n_rows) > 0).astype(int)


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def words(figure):
    return " ".join(texts(plots.render(figure)))


def keyed(figure):
    """The legend's labels."""
    return [text.get_text() for text in figure.legends[0].get_texts()]


def points(axes):
    """Every dot, in the order drawn."""
    return np.vstack([line.get_xydata() for line in axes.lines if line.get_linestyle() == "None"])


def draw_all(model, narrow=False):
    return {
        name: plots.render(offer.draw(offer.checked({}), narrow=narrow))
        for name, offer in plots.available(model).items()
    }
