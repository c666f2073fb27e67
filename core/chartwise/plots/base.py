"""The definition of a plot: a function of a figure, a subject and options."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, cast

import msgspec

from chartwise.artifact import Contents
from chartwise.errors import InvalidInput, quoted
from chartwise.kinds.base import Fit
from chartwise.model import Model
from chartwise.plots.text import MAX_LABEL_CHARS, counted, display_names
from chartwise.preprocessing.encoder import Rule

if TYPE_CHECKING:
    from chartwise.plots.figure import StyledFigure

F = TypeVar("F", bound=Fit, covariant=True)


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A plot's options. Each has a default."""


@dataclass(frozen=True)
class Subject(Generic[F]):
    """A model of one step, whose fit is of a known type. It takes encoded rows."""

    model: Model
    whole: Contents
    """The model that it is a step of, with the user's schema and its encoder."""
    n_passed: int = 0
    """The leading columns that an earlier step made. The rest are the encoder's."""

    @property
    def fit(self) -> F:
        return cast("F", self.model.fit)

    @property
    def column_word(self) -> str:
        """What the fit's columns are in the training table."""
        return "column" if self.fit.keeps_columns else "row"

    @property
    def row_word(self) -> str:
        return "row" if self.fit.keeps_columns else "column"

    @property
    def has_terms(self) -> bool:
        """Whether its columns include levels and the like, and so are not the user's own."""
        encoder, count = self.whole.encoder, self.fit.n_features - self.n_passed
        if encoder is None or not count:
            return False
        own = encoder.rules[-count:] if self.n_passed else encoder.rules[:count]
        return bool(own.any())

    @property
    def extent(self) -> str:
        """How many columns the fit has, in words."""
        return counted(self.fit.n_features, "term" if self.has_terms else self.column_word)

    def is_standardized(self, column: int) -> bool:
        """Whether the encoder has put a number or a date in standard deviations."""
        encoder = self.whole.encoder
        if encoder is None or column < self.n_passed:
            return False
        at = column - self.fit.n_features if self.n_passed else column
        return bool(encoder.rules[at] == Rule.LINEAR and encoder.parameters[at, 1] != 1)

    def names(self, columns: Iterable[int], max_chars: int = MAX_LABEL_CHARS) -> list[str]:
        features = self.model.features
        names = (features[at] if features else f"{self.column_word} {at}" for at in columns)
        return display_names(names, max_chars)


Paint: TypeAlias = Callable[["StyledFigure", Subject[Any], Any], None]
Predicate: TypeAlias = Callable[[Subject[Any]], bool]


def always(subject: Subject[Any]) -> bool:
    return True


def never(subject: Subject[Any]) -> bool:
    return False


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    description: str
    """How to read it, in one sentence."""
    paint: Paint
    of: type[Fit]
    shows_rows: Predicate
    """Whether it reveals single training rows."""
    options: type[Options] = Options
    when: Predicate = always

    def suits(self, subject: Subject[Any]) -> bool:
        return isinstance(subject.fit, self.of) and self.when(subject)


def bad_option(option: str, given: object, accepted: str) -> InvalidInput:
    return InvalidInput(f"{option} is {quoted([given])}; give {accepted}.", "invalid_option")


def chosen_components(given: tuple[int, ...] | None, count: int, default: int) -> list[int]:
    """Indices of the components with these numbers, or else of the leading ones."""
    if given is None:
        return list(range(min(count, default)))
    if max(given) > count or len(set(given)) < len(given):
        raise bad_option("components", list(given), f"distinct numbers from 1 to {count}")
    return [number - 1 for number in given]
