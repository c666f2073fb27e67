"""The user's columns behind those that a fit sees, so that a plot can vary one of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from chartwise.data.columns import Columns
from chartwise.data.levels import Levels
from chartwise.data.schema import ColumnType
from chartwise.errors import quoted
from chartwise.kinds.base import Fit
from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise.plots.plot import Subject, bad_option
from chartwise.preprocessing.encoder import Encoder, Rule


@dataclass(frozen=True)
class Variable:
    name: str
    columns: IntArray
    """The fit's columns that follow from it. A number or a date has its own value first."""
    encoder: Encoder | None = None
    """From a table of it alone to those columns. None if it is one of them as it stands."""
    type: ColumnType = "number"
    levels: Levels | None = None
    has_missing: bool = False

    def encode(self, values: FloatArray) -> FloatArray:
        return values[:, None] if self.encoder is None else self.encoder.encode(values[:, None])

    def decode(self, X: FloatArray) -> FloatArray:
        """A number's or a date's values in encoded rows. A missing one is as it was filled in."""
        shift, scale = (0, 1) if self.encoder is None else self.encoder.parameters[0]
        return X[:, self.columns[0]] / scale + shift

    @property
    def periods(self) -> list[float]:
        """Of the cycles that the model follows in a date, shortest first."""
        if self.encoder is None:
            return []
        return sorted(set(self.encoder.parameters[self.encoder.rules == Rule.CYCLE, 0].tolist()))


@dataclass(frozen=True)
class Variables:
    """The scores that reach a last step, if any, and then the user's columns if any of them do."""

    subject: Subject[Fit]
    listed: Columns
    sources: IntArray
    """The variable that each of the fit's columns follows from."""

    @classmethod
    def of(cls, subject: Subject[Fit]) -> Self:
        schema, encoder = subject.whole.schema, subject.whole.encoder
        count, n_scores = subject.fit.n_features, subject.n_passed
        if encoder is None or n_scores == count:
            return cls(subject, subject.model.contents.schema, np.arange(count))
        if not n_scores:
            return cls(subject, schema, encoder.sources)
        own = schema.names or (f"column {at}" for at in range(schema.count))
        names = (*(subject.model.features or ())[:n_scores], *own)
        sources = np.r_[np.arange(n_scores), n_scores + encoder.sources[n_scores - count :]]
        return cls(subject, Columns(len(names), names), sources)

    def find(self, option: str, given: int | str) -> Variable:
        """The one with this name, or else at this position."""
        count, names = self.listed.count, self.listed.names
        position = self.listed.position(given) if isinstance(given, str) else None
        if position is None:
            if not ((text := str(given)).isdecimal() and len(text) < 10 and int(text) < count):
                named = f"one of {quoted(names)}, or " if names else ""
                raise bad_option(option, given, f"{named}a position from 0 to {count - 1}")
            position = int(text)
        if position not in self.sources:
            raise bad_option(option, given, "another column, as the chart does not see that one")
        return self.at(position)

    def at(self, position: int) -> Variable:
        schema, encoder = self.subject.whole.schema, self.subject.whole.encoder
        name = self.listed.names[position] if self.listed.names else f"column {position}"
        columns = np.flatnonzero(self.sources == position)
        source = position - self.subject.n_passed
        if source < 0 or encoder is None or schema.types is None or schema.missing_shares is None:
            return Variable(name, columns)
        own = encoder.sources == source
        rules = encoder.rules[own], encoder.parameters[own], encoder.fills[own]
        return Variable(
            name,
            columns,
            Encoder(np.zeros(len(columns), np.int64), *rules, encoder.level_means),
            schema.types[source],
            schema.categories.get(source),
            bool(schema.missing_shares[source]),
        )
