"""The rows of a request as the log stores them: a list of cells in the model's columns."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from chartwise import Model
from chartwise.data.dates import iso_date
from chartwise.data.schema import UNSEEN
from chartwise.data.table import Cell
from chartwise.numerics.arrays import FloatArray, IntArray
from chartwise_service.codecs import Decoded, PredictForm

_ENCODER = msgspec.msgpack.Encoder()
_DECODER = msgspec.msgpack.Decoder(list[float | str | None])


class Inputs(msgspec.Struct):
    """Nothing is read until it is needed, which for most models is never."""

    model: Model
    request: Decoded[PredictForm]
    _X: FloatArray | None = None
    _unseen: dict[int, tuple[Sequence[Cell], IntArray]] | None = None

    def prepare(self) -> FloatArray:
        """Read the table as the model did, up to where it fills missing cells in."""
        if self._X is not None:
            return self._X
        schema, spec = self.model.contents.schema, self.model.fit.spec
        table, fields = self.request.table, self.request.fields
        assert table is not None
        omits_zeros = fields.absent is None and table.file is not None and table.file.omits_zeros
        rules = fields.absent or spec.absent, fields.unknown or spec.unknown
        X = schema.read(table, *rules, fields.missing or spec.missing, omits_zeros).X
        self._unseen = {}
        if schema.categories and (has_unseen := (X == UNSEEN).any(axis=0)).any():
            places = schema.places(table)
            for source, at in enumerate(range(schema.count) if places is None else places.tolist()):
                if at >= 0 and has_unseen[at]:
                    self._unseen[at] = table.coded(source)
        self._X = X
        return X

    def encode(self, rows: Sequence[int]) -> list[bytes]:
        """Categories and dates are text, so that reading them takes no artifact."""
        schema, cells = self.model.contents.schema, self.prepare().take(rows, axis=0).tolist()
        if schema.types and not schema.is_numeric.all():
            for at in np.flatnonzero(~schema.is_numeric).tolist():
                for row, own in zip(rows, cells, strict=True):
                    own[at] = self._text(row, at, own[at])
        return list(map(_ENCODER.encode, cells))

    def _text(self, row: int, at: int, number: float) -> str | None:
        if number != number:
            return None
        if (levels := self.model.contents.schema.categories.get(at)) is None:
            return iso_date(number)
        if number != UNSEEN:
            return levels.labels[int(number)]
        assert self._unseen is not None
        cells, codes = self._unseen[at]
        cell = cells[codes[row]]
        return cell.strip() if isinstance(cell, str) else str(cell).removesuffix(".0")


def decode(stored: bytes) -> list[Any]:
    """A missing number is NaN, and other missing cells are None."""
    return _DECODER.decode(stored)
