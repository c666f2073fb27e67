"""Discriminants on three shapes, and as columns come to outnumber rows. See discrimination.md."""

import argparse
from pathlib import Path

import numpy as np

import chartwise
from chartwise.plots.figure import StyledFigure
from chartwise.plots.palette import BLUE, DASHES, GREY, INK, VERMILION, class_style

METHODS = {
    "Mean difference": {"kind": "discriminant", "method": "mean_difference"},
    "Fisher": {"kind": "discriminant", "method": "fisher"},
    "LDA": {"kind": "discriminant", "method": "lda"},
    "QDA": {"kind": "discriminant", "method": "qda"},
    "Tuned chart": {"kind": "chart"},
}
SCREENED = {"kind": "pipeline", "steps": [{"kind": "spca", "n_features": 2}, METHODS["LDA"]]}
N_ROWS, N_FEW_ROWS, N_TEST = 200, 40, 1000
REACH = 5.5


def turned(points, degrees):
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    x, y = points.T
    return np.column_stack([cosine * x - sine * y, sine * x + cosine * y])


def tilted(normal, y):
    return turned(normal * [1.8, 0.4], 45) + np.outer(2 * y - 1, [1.1, 0])


def donut(normal, y):
    radius = np.linalg.norm(normal, axis=1, keepdims=True)
    return np.where(y[:, None], normal / radius * (2.6 + 0.6 * radius), 0.9 * normal)


def cross(normal, y):
    return turned(normal * [2, 0.3], 45 + 90 * y)


SHAPES = {"Tilted clouds": tilted, "Donut": donut, "X": cross}


def sample(shape, n_rows, n_columns, random):
    """Two columns hold the shape, and any others only noise."""
    X, y = random.normal(size=(n_rows, n_columns)), np.arange(n_rows) % 2
    X[:, :2] = shape(X[:, :2], y)
    return X, y


def error_rate(model, X, y):
    return np.mean(model.predict(X)["predicted"] != y)


def draw_regions():
    figure, errors = StyledFigure(), {}
    grid = figure.panels(len(SHAPES), len(METHODS), height=295)
    line = np.linspace(-REACH, REACH, 120)
    plane = np.dstack(np.meshgrid(line, line)).reshape(-1, 2)
    for row, (name, shape) in enumerate(SHAPES.items()):
        random = np.random.default_rng(row)
        (X, y), test = sample(shape, N_ROWS, 2, random), sample(shape, 10 * N_TEST, 2, random)
        for column, (method, spec) in enumerate(METHODS.items()):
            axes, model = grid[row * len(METHODS) + column], chartwise.fit(spec, X, y)
            errors[name, method] = error_rate(model, *test)
            reply = model.predict(plane)
            side = reply.get("decision", reply["probability"] - 0.5).reshape(len(line), -1)
            axes.contourf(line, line, side, [-1e9, 0, 1e9], colors=[BLUE, VERMILION], alpha=0.16)
            for label in (0, 1):
                style = class_style(label, linestyle="none", markersize=2, mew=0)
                axes.plot(*X[y == label].T, **style)
            axes.set(xlim=(-REACH, REACH), ylim=(-REACH, REACH), xticks=[], yticks=[], aspect=1)
            axes.set(title="" if row else method, ylabel="" if column else name)
            axes.set_xlabel(f"{errors[name, method]:.1%} wrong")
            axes.spines[:].set_visible(False)
    figure.add_note(f"Each method sees {N_ROWS} rows, and is tested on {10 * N_TEST:,} more.")
    figure.finish("Decision regions")
    return figure, errors


def draw_growth(widths, repetitions):
    figure, errors = StyledFigure(), {}
    methods = METHODS | {"Supervised PCA, then LDA": SCREENED}
    grid = figure.panels(len(SHAPES), height=390, sharex=True, sharey=True)
    for axes, (name, shape) in zip(grid, SHAPES.items(), strict=True):
        rates = np.empty((len(methods), len(widths), repetitions))
        for at, repetition in np.ndindex(rates.shape[1:]):
            random = np.random.default_rng([widths[at], repetition])
            train, test = (sample(shape, n, widths[at], random) for n in (N_FEW_ROWS, N_TEST))
            for number, spec in enumerate(methods.values()):
                rates[number, at, repetition] = error_rate(chartwise.fit(spec, *train), *test)
        for number, (method, means) in enumerate(zip(methods, rates.mean(axis=2), strict=True)):
            style = class_style(number, linestyle=DASHES[number % 4], markersize=3.5, linewidth=1.1)
            figure.add_legend_entry(method, axes.plot(widths, means, **style)[0])
            errors[name, method] = dict(zip(widths, means, strict=True))
        figure.add_legend_entry(
            "As many columns as rows", axes.axvline(N_FEW_ROWS, color=INK, linewidth=0.7)
        )
        axes.axhline(0.5, color=GREY, linewidth=0.7)
        axes.set(title=name, ylabel="Wrong", ylim=(0, 0.56))
        figure.log_scale(axes, "x")
        figure.percent_ticks(axes.yaxis)
        figure.gridlines(axes)
    grid[-1].set_xlabel("Columns, of which all but two are noise")
    figure.add_note(f"Each method sees {N_FEW_ROWS} rows. The mean of {repetitions} repetitions.")
    figure.finish("Error as the dimension grows")
    return figure, errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the figures go")
    parser.add_argument("--quick", action="store_true", help="fewer widths and repetitions")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)

    listed = [2, 10, N_FEW_ROWS, 1000]
    widths = listed if arguments.quick else sorted([*listed, 5, 20, 30, 60, 100, 300])
    regions, in_plane = draw_regions()
    growth, by_width = draw_growth(widths, 2 if arguments.quick else 10)
    regions.savefig(arguments.folder / "discrimination_regions.png", dpi=144)
    growth.savefig(arguments.folder / "discrimination_growth.png", dpi=144)

    print("| Method |", " | ".join(SHAPES), "|\n|" + "---|" * (1 + len(SHAPES)))
    for method in METHODS:
        print(f"| {method} |", " | ".join(f"{in_plane[name, method]:.1%}" for name in SHAPES), "|")
    print("\n| Tilted clouds |", " | ".join(f"{width:,} columns" for width in listed), "|")
    print("|" + "---|" * (1 + len(listed)))
    for (name, method), rates in by_width.items():
        if name == "Tilted clouds":
            print(f"| {method} |", " | ".join(f"{rates[width]:.0%}" for width in listed), "|")


if __name__ == "__main__":
    main()
