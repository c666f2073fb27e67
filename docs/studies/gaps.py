"""Plain EOF, recursive EOF and DINEOF on a field with half of its cells missing. See gaps.md."""

import argparse
from pathlib import Path

import numpy as np

import chartwise
from chartwise import plots
from chartwise.plots.figure import StyledFigure
from chartwise.plots.palette import DASHES, GREY, INK, class_style

N_TIMES, HEIGHT, WIDTH = 150, 10, 16
NOISE, MAX_RANK = 0.3, 10
# Each standing wave's half-periods down and across, its period in time, and its strength.
WAVES = (1, 1, 37, 1.0), (1, 2, 12, 0.7), (2, 1, 23, 0.5), (2, 3, 7, 0.35), (3, 2, 5, 0.25)
METHODS = {
    "Plain EOF": {"kind": "eof", "recursive": False, "n_components": MAX_RANK},
    "Recursive EOF": {"kind": "eof", "n_components": MAX_RANK},
    "DINEOF": {"kind": "dineof", "max_components": MAX_RANK},
}
RULES = {
    "Leave-one-out": {"method": "loocv", "max_components": 20},
    "5-fold": {"method": "kfold", "max_components": 20},
    "North's rule": {"method": "north"},
    "Repeated DINEOF": {"method": "dineof"},
}


def generate():
    """The true patterns, the field that they make, that field with noise, and then with gaps."""
    random = np.random.default_rng(0)
    down, across = np.mgrid[:HEIGHT, :WIDTH].reshape(2, -1) + 0.5
    patterns, field = [], 0
    for m, n, period, strength in WAVES:
        pattern = 2 * np.sin(np.pi * m * down / HEIGHT) * np.sin(np.pi * n * across / WIDTH)
        series = np.sqrt(2) * np.sin(2 * np.pi * (np.arange(N_TIMES) / period + random.random()))
        field = field + strength * np.outer(series, pattern)
        patterns.append(pattern / np.linalg.norm(pattern))
    noisy = field + random.normal(0, NOISE, field.shape)
    # At each time a cloud hides a disc, and other cells drop out at random.
    y, x = random.uniform(0, [HEIGHT, WIDTH], (N_TIMES, 2)).T[:, :, None]
    hidden = (np.hypot(down - y, across - x) < 3.5) | (random.random(field.shape) < 0.4)
    return np.array(patterns), field, noisy, np.where(hidden, np.nan, noisy)


def errors_by_rank(model, gappy, field):
    """Root mean square errors against the noiseless field: at the gaps, and at observed cells."""
    gaps, errors = np.isnan(gappy), []
    for rank in range(1, model.summary()["n_components"] + 1):
        squares = (model.reconstruct(gappy, n_components=rank)["X"] - field) ** 2
        errors.append(np.sqrt([squares[gaps].mean(), squares[~gaps].mean()]))
    return np.array(errors)


def draw_errors(errors):
    figure = StyledFigure()
    grid = figure.panels(1, 2, height=200, sharey=True)
    for side, (axes, title) in enumerate(
        zip(grid, ("At the gaps", "At observed cells"), strict=True)
    ):
        for number, (method, by_rank) in enumerate(errors.items()):
            style = class_style(number, linestyle=DASHES[number], markersize=4)
            figure.add_legend_entry(
                method, axes.plot(range(1, len(by_rank) + 1), by_rank[:, side], **style)[0]
            )
        figure.add_legend_entry(
            "True rank", axes.axvline(len(WAVES), color=INK, linewidth=0.8, linestyle="-.")
        )
        figure.add_legend_entry("Noise", axes.axhline(NOISE, color=GREY, linewidth=0.8))
        axes.set(title=title, xlabel="Rank", xticks=range(1, MAX_RANK + 1))
        figure.gridlines(axes)
    grid[0].set(ylabel="Root mean square error", ylim=(0, None))
    figure.add_note(
        "Against the field without noise. DINEOF's curve ends at the rank that it chose."
    )
    figure.finish("Error by rank")
    return figure


def draw_patterns(patterns, models):
    figure = StyledFigure()
    found = {method: model.fitted()["components"] for method, model in models.items()}
    grid = iter(figure.panels(1 + len(found), len(patterns), height=275))
    reach = 1.3 * np.abs(patterns).max()
    for method, components in ({"Truth": patterns} | found).items():
        for index, (pattern, axes) in enumerate(zip(patterns, grid, strict=False)):
            cosine = components[index] @ pattern
            cells = np.sign(cosine) * components[index].reshape(HEIGHT, WIDTH)
            axes.imshow(cells, figure.diverging_colormap(), vmin=-reach, vmax=reach)
            title = f"Pattern {index + 1}" if method == "Truth" else f"{abs(cosine):.3f}"
            axes.set(title=title, xticks=[], yticks=[])
            axes.set_ylabel("" if index else method.replace(" ", "\n"))
            axes.spines[:].set_visible(True)
    figure.add_note(
        "Above each map is its cosine with the true pattern, where 1 is full agreement."
    )
    figure.finish("Agreement of the loadings")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the figures go")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    patterns, field, noisy, gappy = generate()
    models = {method: chartwise.fit(spec, gappy) for method, spec in METHODS.items()}
    errors = {method: errors_by_rank(model, gappy, field) for method, model in models.items()}
    tables = noisy, models["DINEOF"].fitted()["filled"], np.where(np.isnan(gappy), 0, gappy)
    ranked = {
        name: [chartwise.fit({"kind": "pca", "select": rule}, table) for table in tables]
        for name, rule in RULES.items()
    }
    figures = {
        "table": plots.draw(models["DINEOF"], "gaps"),
        "errors": draw_errors(errors),
        "patterns": draw_patterns(patterns, models),
        "selection": plots.draw(ranked["Leave-one-out"][1], "selection"),
    }
    for name, figure in figures.items():
        figure.savefig(folder / f"gaps_{name}.png", dpi=144)

    print("| Method | Best rank | Error at the gaps | At observed cells |\n|---|---|---|---|")
    for method, by_rank in errors.items():
        best = by_rank[:, 0].argmin()
        print(f"| {method} | {best + 1} | {by_rank[best, 0]:.3f} | {by_rank[best, 1]:.3f} |")
    print("\n| Rule | Complete table | Filled by DINEOF | Filled with 0 |\n|---|---|---|---|")
    for name, fits in ranked.items():
        print(f"| {name} |", " | ".join(str(each.summary()["n_components"]) for each in fits), "|")


if __name__ == "__main__":
    main()
