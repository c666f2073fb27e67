"""Charts on five examples whose true probability is known. See charts.md."""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from scipy.special import expit

import chartwise
from chartwise.plots.figure import StyledFigure
from chartwise.plots.palette import BLUE, DASHES, GREY, INK, PALE, SKY, class_style

# A point has the columns t, x2, x3, x4 and x5, where t runs across the seam.
LOW = np.array([-0.2, 0.1, 0.10, 0.02, 0.02])
HIGH = np.array([0.2, 0.5, 0.14, 0.06, 0.06])
COLUMNS = "t", "x2", "x3"
# Each example's column, and what that adds to the log odds.
EXAMPLES = {
    "Seam": (0, lambda t: 10 * t),
    "High variance": (1, lambda x2: 10 * (x2 - 0.3)),
    "Low variance": (2, lambda x3: 100 * (x3 - 0.12)),
    "Constant": (0, lambda t: 0 * t),
    "Nonlinear": (0, lambda t: 2.5 * ((t / 0.2) ** 2 - 1 / 3)),
}
CHART = {"kind": "chart", "geometry": "simplex", "support_size": 60, "ridge": 1}
FIXED = {
    "Ambient PCA": CHART | {"directions": "pca", "unfold": False},
    "Unfolded PCA": CHART | {"directions": "pca"},
    "Unfolded PLS": CHART | {"directions": "pls"},
}
METHODS = "Global constant", "Local constant", *FIXED, "Tuned"
N_TRAIN, N_TUNE, N_TEST = 180, 60, 120


def as_rows(points):
    """Compositions whose largest entry is the first for t < 0, and the second for t > 0."""
    t = points[:, 0]
    return np.column_stack([np.minimum(1 - t, 1), np.minimum(1 + t, 1), points[:, 1:]])


def truth(example, points):
    column, effect = EXAMPLES[example]
    return expit(-1 + effect(points[:, column]))


def fit_methods(X, y):
    """The fixed charts choose their dimension on the last rows. The tuned one gets no hints."""
    train, tune = slice(N_TRAIN), slice(N_TRAIN, None)

    def fit(spec, **more):
        return chartwise.fit(spec | more, X[train], y[train])

    def tuning_loss(model):
        return np.mean((model.predict(X[tune])["probability"] - y[tune]) ** 2)

    constant = CHART | {"directions": "pls", "dimension": 0}
    models = {
        "Global constant": fit(constant, support_size=N_TRAIN, bandwidth=1e6),
        "Local constant": fit(constant),
    }
    for method, spec in FIXED.items():
        models[method] = min((fit(spec, dimension=each) for each in (1, 2, 3)), key=tuning_loss)
    models["Tuned"] = chartwise.fit(
        {"kind": "chart", "geometry": ["simplex", "standardized"]}, X, y
    )
    return models


def run(repetitions):
    """For each example and method, a list of (model, its reply on fresh rows, their truth)."""
    results = defaultdict(list)
    for number, example in enumerate(EXAMPLES):
        for repetition in range(repetitions):
            random = np.random.default_rng([number, repetition])
            points = random.uniform(LOW, HIGH, (N_TRAIN + N_TUNE + N_TEST, len(LOW)))
            X, p = as_rows(points), truth(example, points)
            y = random.binomial(1, p)
            for method, model in fit_methods(X[:-N_TEST], y[:-N_TEST]).items():
                results[example, method].append((model, model.predict(X[-N_TEST:]), p[-N_TEST:]))
    return results


def errors(runs):
    return [np.mean((reply["probability"] - p) ** 2) for _, reply, p in runs]


def draw_errors(results):
    figure = StyledFigure()
    (axes,) = figure.panels(height=240)
    for position, example in enumerate(EXAMPLES):
        axes.axvspan(position - 0.46, position + 0.46, color="#f6f6f6", zorder=0)
        for number, method in enumerate(METHODS):
            each, x = errors(results[example, method]), position + 0.14 * (number - 2.5)
            style = class_style(len(METHODS) - 1 - number, linestyle="none", ms=4.5, mew=0)
            figure.add_legend_entry(method, axes.plot([x] * len(each), each, alpha=0.8, **style)[0])
    figure.log_scale(axes, "y")
    axes.set_xticks(range(len(EXAMPLES)), EXAMPLES)
    axes.set(ylabel="Mean squared error", xlim=(-0.5, len(EXAMPLES) - 0.5))
    figure.gridlines(axes)
    figure.add_note("Each mark is one repetition.")
    figure.finish("Error against the true probability")
    return figure


def draw_agreement(results):
    figure = StyledFigure()
    grid = iter(figure.panels(len(METHODS), len(EXAMPLES), height=450, sharex=True, sharey=True))
    for method in METHODS:
        for example, axes in zip(EXAMPLES, grid, strict=False):
            _, reply, p = results[example, method][0]
            axes.plot([0, 1], [0, 1], color=PALE, linewidth=0.8)
            axes.plot(p, reply["probability"], ".", color=BLUE, markersize=3, mew=0)
            axes.set(xticks=[0, 1], yticks=[0, 1], title=example if method == METHODS[0] else "")
            axes.set_ylabel(method.replace(" ", "\n") if example == "Seam" else "")
    figure.add_note("The true probability runs across, and the predicted one up. First repetition.")
    figure.finish("Predicted against true")
    return figure


def draw_slices(results):
    figure = StyledFigure()
    *grid, spare = figure.panels(2, 3, height=270, sharey=True)
    spare.set_visible(False)
    for axes, (example, (column, _)) in zip(grid, EXAMPLES.items(), strict=True):
        points = np.tile((LOW + HIGH) / 2 + [0.05, 0, 0, 0, 0], (100, 1))
        along = points[:, column] = np.linspace(LOW[column], HIGH[column], len(points))
        figure.add_legend_entry(
            "Truth", axes.plot(along, truth(example, points), color=INK, linewidth=2)[0]
        )
        for rank, method in enumerate(("Tuned", *reversed(FIXED))):
            reply = results[example, method][0][0].predict(as_rows(points), include=["interval"])
            style = {"color": class_style(rank)["color"], "linestyle": DASHES[rank], "lw": 1.2}
            figure.add_legend_entry(method, axes.plot(along, reply["probability"], **style)[0])
            if method == "Tuned":
                bounds = along, reply["lower"], reply["upper"]
                figure.add_legend_entry(
                    "Tuned, 95% interval", axes.fill_between(*bounds, color=SKY, alpha=0.25, lw=0)
                )
        axes.set(title=example, xlabel=COLUMNS[column], ylim=(0, 1))
    for axes in grid[::3]:
        axes.set_ylabel("Probability")
    figure.add_note("Along the column that matters, with the others fixed. First repetition.")
    figure.finish("Slices against the truth")
    return figure


def draw_choices(results):
    figure = StyledFigure()
    methods = *FIXED, "Tuned"
    grid = figure.panels(1, len(methods) + 1, height=160, sharey=True)
    for axes, method in zip(grid, methods, strict=False):
        for row, example in enumerate(EXAMPLES):
            leaders = [model.summary()["members"][0] for model, _, _ in results[example, method]]
            for dimension, count in Counter(each["dimension"] for each in leaders).items():
                axes.plot(dimension, row, "o", color=SKY, markersize=7 + 1.4 * count, mew=0)
                axes.text(dimension, row, count, size=7, ha="center", va="center_baseline")
        axes.set(title=method.replace(" ", "\n"), xlabel="Dimension")
        axes.set(xlim=(-0.7, 4.7), xticks=range(5))
        figure.gridlines(axes)
    for row, example in enumerate(EXAMPLES):
        replies = [reply for method in methods for _, reply, _ in results[example, method]]
        fell_back = np.concatenate([reply["diagnostics"]["fallback"] for reply in replies])
        text = f"{fell_back.sum():,} of {len(fell_back):,}"
        grid[-1].text(0.5, row, text, size=8, color=GREY, ha="center", va="center_baseline")
    grid[-1].set_title("Fallbacks,\nall four")
    grid[-1].set_axis_off()
    for axes in grid:
        figure.label_rows(axes, list(EXAMPLES))
    figure.add_note(
        "How many repetitions chose each dimension. For the tuned model, its heaviest member."
    )
    figure.finish("Selected dimensions and fallbacks")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the figures go")
    parser.add_argument("--quick", action="store_true", help="one repetition in place of five")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)

    results = run(1 if arguments.quick else 5)
    for draw in (draw_errors, draw_agreement, draw_slices, draw_choices):
        name = draw.__name__.replace("draw", "charts")
        draw(results).savefig(arguments.folder / f"{name}.png", dpi=144)
    print("| Method |", " | ".join(EXAMPLES), "| All |\n|" + "---|" * (len(EXAMPLES) + 2))
    for method in METHODS:
        means = [np.mean(errors(results[example, method])) for example in EXAMPLES]
        print(f"| {method} |", " | ".join(f"{each:.4f}" for each in [*means, np.mean(means)]), "|")


if __name__ == "__main__":
    main()
