"""The one shape of every plot: a function of a sheet, a subject and options."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, cast

import msgspec

from chartwise.errors import InvalidInput, quoted
from chartwise.kinds.base import Fit
from chartwise.model import Model
from chartwise.plots.text import BESIDE_AXIS, shown_names

if TYPE_CHECKING:
    from chartwise.plots.sheet import Sheet

F = TypeVar("F", bound=Fit, covariant=True)


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A plot's options. Each has a default."""


@dataclass(frozen=True)
class Subject(Generic[F]):
    """A model of one step, whose fit is of a known type."""

    model: Model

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

    def names(self, columns: Iterable[int], room: int = BESIDE_AXIS) -> list[str]:
        features = self.model.features
        names = (features[at] if features else f"{self.column_word} {at}" for at in columns)
        return shown_names(names, room)

    def column(self, option: str, given: int | str) -> int:
        """The column with this name, or else at this position."""
        count, features = self.fit.n_features, self.model.features
        if features and isinstance(given, str):
            position = self.model.contents.schema.position(given)
            if position is not None:
                return position
        if (text := str(given)).isdecimal() and len(text) < 10 and int(text) < count:
            return int(text)
        names = f"one of {quoted(features)}, or " if features else ""
        raise bad_option(option, given, f"{names}a position from 0 to {count - 1}")


Paint: TypeAlias = Callable[["Sheet", Subject[Any], Any], None]
Test: TypeAlias = Callable[[Subject[Any]], bool]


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
    shows_rows: Test
    """Whether it reveals single training rows."""
    options: type[Options] = Options
    when: Test = always

    def suits(self, subject: Subject[Any]) -> bool:
        return isinstance(subject.fit, self.of) and self.when(subject)


def bad_option(option: str, given: object, accepted: str) -> InvalidInput:
    return InvalidInput(f"{option} is {quoted([given])}; give {accepted}.", "invalid_option")


def chosen_components(given: tuple[int, ...] | None, count: int, usual: int) -> list[int]:
    """Indices of the components with these numbers, or else of the leading ones."""
    if given is None:
        return list(range(min(count, usual)))
    if max(given) > count or len(set(given)) < len(given):
        raise bad_option("components", list(given), f"distinct numbers from 1 to {count}")
    return [number - 1 for number in given]
