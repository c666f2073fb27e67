"""Bounds on the size of inputs and results."""

from dataclasses import dataclass

from chartwise.errors import LimitExceeded


@dataclass(frozen=True)
class Limits:
    rows: int = 2_000_000
    columns: int = 100_000
    cells: int = 100_000_000
    artifact_bytes: int = 512 * 2**20
    candidates: int = 2_000
    pipeline_steps: int = 8

    def check_shape(self, name: str, n_rows: int, n_columns: int) -> None:
        """Refuse an input or a result of this shape, before it is built."""
        for unit, count, limit in (
            ("rows", n_rows, self.rows),
            ("columns", n_columns, self.columns),
            ("cells", n_rows * n_columns, self.cells),
        ):
            if count > limit:
                raise LimitExceeded(f"{name} has {count:,} {unit}; the limit is {limit:,}.")


DEFAULT_LIMITS = Limits()
