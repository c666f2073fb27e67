"""Which plots a model offers, and drawing one by name. Add a new module's plots here."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import msgspec

from chartwise.artifact import Contents
from chartwise.data.schema import Schema
from chartwise.errors import InvalidInput, quoted
from chartwise.kinds.base import Fit
from chartwise.kinds.pipeline import PipelineFit
from chartwise.model import Model
from chartwise.plots import charts, discriminants, projections, slices, validation
from chartwise.plots.base import Options, Plot, Subject, bad_option
from chartwise.projections.dineof import DineofFit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Format: TypeAlias = Literal["svg", "png"]

_MODULES = projections, discriminants, slices, charts, validation
PLOTS: tuple[Plot, ...] = tuple(plot for module in _MODULES for plot in module.PLOTS)


class UnknownPlot(InvalidInput):
    code = "unknown_plot"


@dataclass(frozen=True)
class Offer:
    """A plot that a model can draw."""

    name: str
    title: str
    description: str
    shows_rows: bool
    """Whether it reveals single training rows."""
    _plot: Plot = field(repr=False)
    _subject: Subject[Any] = field(repr=False)

    @property
    def options(self) -> dict[str, dict[str, Any]]:
        """Each option's JSON Schema, with its description and default."""
        return _schemas(self._plot.options)

    def checked(self, options: Mapping[str, Any]) -> Options:
        """Options may also be text, as in a query string, with commas in a list."""
        if unknown := sorted(options.keys() - self.options.keys()):
            raise InvalidInput(
                f"The plot '{self.name}' has no option {quoted(unknown)}; "
                f"it takes {quoted(self.options) or 'none'}.",
                "invalid_option",
            )
        given = {}
        for name, value in options.items():
            is_list = isinstance(value, str) and self.options[name].get("type") == "array"
            plain = value.tolist() if hasattr(value, "tolist") else value
            given[name] = [part.strip() for part in value.split(",")] if is_list else plain
        try:
            return msgspec.convert(given, self._plot.options, strict=False)
        except msgspec.ValidationError as error:
            detail = f"The options of '{self.name}': {error}".replace("`$.", "`")
            raise InvalidInput(detail, "invalid_option") from None

    def draw(self, options: Options, *, narrow: bool = False) -> "Figure":
        """`narrow` lays it out for a phone."""
        from chartwise.plots.figure import StyledFigure

        figure = StyledFigure(narrow=narrow)
        self._plot.paint(figure, self._subject, options)
        figure.finish(self.title)
        return figure


def available(model: Model) -> dict[str, Offer]:
    """The model's plots, by name.

    A pipeline offers those of its steps. Where two steps have the same plot, the last keeps the
    plain name, and the others add their step, as in `scree_step0`.
    """
    steps = list(_steps(model))
    suited = [[plot for plot in PLOTS if plot.suits(step)] for step in steps]
    offers = {}
    for index, (step, plots) in enumerate(zip(steps, suited, strict=True)):
        taken = {plot.name for later in suited[index + 1 :] for plot in later}
        for plot in plots:
            name = f"{plot.name}_step{index}" if plot.name in taken else plot.name
            title = plot.title + (f" (step {index}, {step.fit.spec.kind})" * (len(steps) > 1))
            offers[name] = Offer(name, title, plot.description, plot.shows_rows(step), plot, step)
    return offers


def find(model: Model, name: str) -> Offer:
    offers = available(model)
    if name not in offers:
        raise UnknownPlot(
            f"This {model.spec.kind} model has no plot {quoted([name])}; "
            f"it offers {quoted(offers, len(offers)) or 'none'}."
        )
    return offers[name]


def draw(model: Model, name: str, /, **options: Any) -> "Figure":
    """A matplotlib figure, which a notebook shows as it is."""
    offer = find(model, name)
    return offer.draw(offer.checked(options))


def render(figure: "Figure", format: Format = "svg") -> bytes:
    """The figure as a file. In an SVG, text stays text."""
    from chartwise.plots.figure import encode

    if format not in ("svg", "png"):
        raise bad_option("format", format, "'svg' or 'png'")
    return encode(figure, format)


def _steps(model: Model) -> Iterator[Subject[Any]]:
    """Each step as a model of its own, with names for the columns that reach it."""
    contents, whole, names, n_passed = model.contents, model.fit, model.encoded_features, 0
    steps: tuple[Fit, ...] = (whole,)
    covariates: tuple[str, ...] = ()
    if isinstance(whole, PipelineFit):
        steps = whole.steps
        if names and whole.n_covariates:
            names, covariates = names[: -whole.n_covariates], names[-whole.n_covariates :]
    for step in steps:
        is_last = step is steps[-1]
        reaching = names + covariates if names and is_last else names
        columns = Schema(step.n_features, reaching if step.keeps_columns else None)
        recalibration = contents.recalibration if is_last else None
        own = Contents(columns, contents.n_rows, step, recalibration=recalibration)
        yield Subject(Model(own, model.limits), contents, n_passed)
        if not (is_last or isinstance(step, DineofFit)):
            n_passed = step.n_scores
            names = tuple(f"component {number + 1}" for number in range(n_passed))


@cache
def _schemas(options: type[Options]) -> dict[str, dict[str, Any]]:
    """None only asks for the default, so it is left out of each type."""
    properties = msgspec.json.schema_components([options])[1][options.__name__]["properties"]
    for schema in properties.values():
        if len(kinds := [each for each in schema.pop("anyOf", []) if each != {"type": "null"}]) > 1:
            schema["anyOf"] = kinds
        elif kinds:
            schema |= kinds[0]
    return dict(properties)
