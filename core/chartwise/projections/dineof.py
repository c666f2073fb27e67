"""DINEOF (Beckers and Rixen, 2003): fill a gappy table by iterated low-rank approximation.

The rank grows for as long as the error falls on held-out reference cells.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta

from chartwise.data.dataset import Dataset
from chartwise.data.table import column_label
from chartwise.errors import InvalidInput, message, row_ref
from chartwise.kinds.base import Count, FitContext, Index
from chartwise.limits import Limits
from chartwise.numerics.arrays import BoolArray, FloatArray, IntArray, Outputs, check_array
from chartwise.numerics.kernels import INDICES, MATRIX, OUT_MATRIX, kernel
from chartwise.numerics.linalg import gram, leading_eigenpairs
from chartwise.projections.base import CenteringSpec, TrainingRecord, compute_gap_map, correlate
from chartwise.projections.checks import as_indices, check_stored_size, check_work, max_operations
from chartwise.projections.decomposition import decompose
from chartwise.projections.eof import GappyProjection, learn_scaling, unused_columns_warnings
from chartwise.projections.kernels import fit_observed
from chartwise.projections.scaling import Scaling

Cells: TypeAlias = Annotated[tuple[tuple[Index, Index], ...], Meta(min_length=1)]
Tolerance: TypeAlias = Annotated[float, Meta(gt=0, le=1)]

_MIN_REFERENCE_CELLS = 30
# The cells of one block err together, so blocks need more of them than scattered cells do.
_BLOCK_SHARE = 0.05
_MIN_CLUSTERING = 1.5
# The error on a few blocks is noisy, and one rank that does not lower it says little.
_BLOCK_PATIENCE = 5
_MAX_STEPS = 10_000
_TYPICAL_STEPS = 10
# What a step costs however small the table is.
_STEP_OVERHEAD = 1e6


class DineofSpec(CenteringSpec, frozen=True, kw_only=True, tag="dineof"):
    tolerance: Tolerance = 0.001
    max_components: Count | None = None
    reference_cells: Cells | None = None

    def for_other_rows(self) -> Self:
        return msgspec.structs.replace(self, reference_cells=None)


class DineofValidation(msgspec.Struct, frozen=True):
    """The error on the reference cells."""

    n: int
    rmse: float
    """In the table's units, with every cell counted alike whatever its column's weight."""


class DineofFit(GappyProjection, frozen=True, kw_only=True, tag="dineof"):
    spec: DineofSpec
    filled: FloatArray
    rms_trace: FloatArray
    rank_trace: IntArray
    converged: bool
    validation: DineofValidation | None = None

    @classmethod
    def train(cls, spec: DineofSpec, data: Dataset, context: FitContext) -> Self:
        X = data.X
        check_stored_size(X.size, context.limits)
        scaling, moments = learn_scaling(spec, data)
        shape = len(X), X.shape[1] - len(scaling.unused)
        max_steps = max_dineof_steps(shape, 1, context.limits)
        Z = scaling.prepare(X)
        run = run_dineof
        if (listed := spec.reference_cells) is not None:
            reference = listed_reference("reference_cells", listed, Z, data.features)
        elif (blocks := sample_blocks(Z, np.random.default_rng(spec.seed))) is not None:
            reference = blocks
            run = partial(run_dineof, patience=_BLOCK_PATIENCE, recenter=spec.center)
        else:
            reference = sample_reference(Z, np.random.default_rng(spec.seed))
        result = run(
            Z,
            reference,
            tolerance=spec.tolerance,
            max_components=spec.max_components,
            max_steps=max_steps,
            report_progress=context.report_progress,
        )
        check_stored_size(X.size + result.n_components * sum(X.shape), context.limits)

        found = decompose(result.filled, result.n_components)
        found.components[:, scaling.unused] = 0.0
        sdev = np.sqrt(found.squares[: len(found.components)] / (len(X) - 1))
        scores = _scores(Z, found.components, sdev)
        filled = scaling.restore(result.filled)
        np.copyto(filled, X, where=~np.isnan(X))
        warnings = unused_columns_warnings(scaling, data)
        if not result.converged:
            warnings += (f"DINEOF was still improving after {max_steps:,} steps; raise tolerance.",)
        if result.rms_trace.argmin() == 0:
            warnings += (
                "No rank predicted the reference cells better than a constant, so the training "
                f"table's missing values are set to {'column means' if spec.center else '0'}.",
            )
        misses = result.misses
        if scaling.unit is not None:
            misses = misses * scaling.unit[reference % X.shape[1]]
        rmse = float(np.hypot.reduce(np.abs(misses)) / np.sqrt(len(misses)))
        correlations = correlate(scores, X, moments)
        return cls(
            spec=spec,
            n_features=X.shape[1],
            warnings=warnings,
            scaling=scaling,
            components=found.components,
            sdev=sdev,
            training=TrainingRecord.record(
                scores, correlations, data.y, spec.seed, compute_gap_map(X)
            ),
            total_variance=found.total / (len(X) - 1),
            gap_share=1 - float(moments.count.sum()) / X.size,
            filled=filled,
            rms_trace=result.rms_trace,
            rank_trace=result.rank_trace,
            converged=result.converged,
            validation=DineofValidation(len(misses), rmse),
        )

    def validate(self) -> None:
        super().validate()
        check_array("filled", self.filled, (self.training.n_rows, self.n_features), allow_nan=True)
        check_array("rms_trace", self.rms_trace, (None,))
        check_array("rank_trace", self.rank_trace, self.rms_trace.shape)
        if not self.rms_trace.size or self.sdev.min() < 1e-300:
            raise ValueError("the traces must not be empty, and sdev must be positive")

    @property
    def row_cost(self) -> float:
        return 0.001 * self.n_features * (self.n_scores + 4) ** 2 / 4

    def summary(self) -> Outputs:
        return super().summary() | {
            "rms": float(self.rms_trace.min()),
            "rms_trace": self.rms_trace,
            "rank_trace": self.rank_trace,
            "converged": self.converged,
            "validation": msgspec.to_builtins(self.validation),
        }

    def fitted(self) -> Outputs:
        return super().fitted() | {"filled": self.filled}

    def project(self, X: FloatArray) -> Outputs:
        scores = _scores(self.scaling.prepare(X), self.components, self.sdev)
        return {"scores": scores, "diagnostics": {}}


def _scores(Z: FloatArray, components: FloatArray, sdev: FloatArray) -> FloatArray:
    scores = fit_observed(Z, components * sdev[:, None]) * sdev
    scores[np.isnan(Z).all(axis=1)] = np.nan
    return scores


@dataclass(frozen=True)
class DineofResult:
    filled: FloatArray
    """The best state, with every observed cell restored."""
    n_components: int
    rms_trace: FloatArray
    rank_trace: IntArray
    converged: bool
    misses: FloatArray
    """The best state's error at each reference cell."""


def max_dineof_steps(shape: tuple[int, ...], n_runs: int, limits: Limits) -> int:
    """The steps that each run may take. Refuses work that leaves too few."""
    if min(shape) < 2:
        raise InvalidInput(
            f"DINEOF needs two rows and two observed columns or more; X has {shape[0]} and "
            f"{shape[1]}.",
            "too_few_rows",
        )
    cost = n_runs * (max(shape) * min(shape) ** 2 / 2 + _STEP_OVERHEAD)
    check_work(
        "DINEOF", _TYPICAL_STEPS * cost, limits, "Use fewer reference sets or a smaller table"
    )
    return min(int(max_operations(limits) / cost), _MAX_STEPS)


def sample_reference(Z: FloatArray, generator: np.random.Generator) -> IntArray:
    """Draw 1% of the observed cells, and at least 30, as indices into the flattened table."""
    observed = np.flatnonzero(~np.isnan(Z))
    if len(observed) <= _MIN_REFERENCE_CELLS:
        raise InvalidInput(
            f"X has {len(observed)} observed cells, but DINEOF sets {_MIN_REFERENCE_CELLS} "
            "aside to choose the rank. Send more, or list the reference cells.",
            "too_few_cells",
        )
    count = max(len(observed) // 100, _MIN_REFERENCE_CELLS)
    return np.sort(generator.choice(observed, count, replace=False))


def sample_blocks(Z: FloatArray, generator: np.random.Generator) -> IntArray | None:
    """Reference cells in the shapes of the missing ones. None if those are scattered.

    A lone cell is far easier to fill than one amid a block.
    """
    missing = np.isnan(Z)
    # Empty rows and columns are never filled, so their shapes do not count.
    kept = np.ix_(~missing.all(axis=1), ~missing.all(axis=0))
    if not _comes_in_blocks(mask := missing[kept], generator):
        return None
    count = max(int(_BLOCK_SHARE * np.count_nonzero(~missing)), _MIN_REFERENCE_CELLS)
    hidden = np.zeros_like(missing)
    # Blocks lie within rows, unless they plainly run down the columns.
    if _contiguity(mask.T) > _contiguity(mask) + 0.1:
        hidden[kept] = _borrowed_blocks(mask.T, count, generator).T
    else:
        hidden[kept] = _borrowed_blocks(mask, count, generator)
    return np.flatnonzero(hidden) if hidden.sum() >= _MIN_REFERENCE_CELLS else None


def _comes_in_blocks(missing: BoolArray, generator: np.random.Generator) -> bool:
    """Whether cells go missing together, more than if each column's were shuffled."""
    if not missing.any():
        return False

    def leading_variance(mask: BoolArray) -> float:
        centred = mask - mask.mean(axis=0)
        products = centred @ centred.T if len(mask) < mask.shape[1] else gram(centred)
        return float(leading_eigenpairs(products, count=1)[0][0])

    shuffled = generator.permuted(missing, axis=0)
    return leading_variance(missing) > _MIN_CLUSTERING * leading_variance(shuffled)


def _contiguity(missing: BoolArray) -> float:
    """The share of missing cells whose right neighbour is missing too."""
    return float((missing[:, 1:] & missing[:, :-1]).sum() / missing.sum())


def _borrowed_blocks(missing: BoolArray, count: int, generator: np.random.Generator) -> BoolArray:
    """Hide other rows' missing cells in the fullest rows.

    It stops at `count` cells, or at half of the rows. Every row and column keeps a cell.
    """
    sizes, hidden = missing.sum(axis=1), np.zeros_like(missing)
    order = generator.permutation(len(missing))
    fullest = order[np.argsort(sizes[order], kind="stable")][: len(missing) // 2]
    donors = np.resize(generator.permutation(np.flatnonzero(sizes)), len(fullest))
    left = len(missing) - missing.sum(axis=0)
    for row, donor in zip(fullest, donors, strict=True):
        block = missing[donor] & ~missing[row] & (left > 1)
        if (size := int(block.sum())) + sizes[row] < missing.shape[1]:
            hidden[row] = block
            left -= block
            if (count := count - size) <= 0:
                break
    return hidden


def listed_reference(
    name: str, cells: Cells, X: FloatArray, features: Sequence[str] | None
) -> IntArray:
    """Check a spec's cells, and return them as indices into the flattened table."""
    rows = as_indices(name, [row for row, _ in cells], X.shape[0], "row")
    columns = as_indices(name, [column for _, column in cells], X.shape[1], "column")
    flat: IntArray = np.sort(rows * X.shape[1] + columns)
    for fault, wrong in (
        ("twice", flat[1:][np.diff(flat) == 0]),
        ("though it is missing or has no weight", flat[np.isnan(X.ravel()[flat])]),
    ):
        if wrong.size:
            row, column = divmod(int(wrong[0]), X.shape[1])
            cell = message("{}, column {}", row_ref(row), column_label(column, features))
            raise InvalidInput(message("spec: {} lists {} {}.", name, cell, fault), "invalid_spec")
    if len(flat) == np.count_nonzero(~np.isnan(X)):
        raise InvalidInput(f"spec: {name} lists every observed cell; leave some.", "invalid_spec")
    return flat


def run_dineof(
    Z: FloatArray,
    reference: IntArray,
    *,
    tolerance: float,
    max_components: int | None,
    max_steps: int,
    report_progress: Callable[[float], None],
    patience: int = 1,
    recenter: bool = False,
) -> DineofResult:
    """Fill the missing values of a prepared table. Its empty columns come back as 0.

    It stops once `patience` ranks in a row have not helped. `recenter` centres the columns without
    the reference cells, since columns that sum to 0 give away the sum of a hidden block.
    """
    missing = np.isnan(Z)
    current = np.where(missing, 0.0, Z)
    n_observed = Z.size - np.count_nonzero(missing)
    cells = current.ravel()
    mean_square = float(cells @ cells) / n_observed
    variance = max(mean_square - (cells.sum() / n_observed) ** 2, 0)
    if variance < 1e-4 * mean_square:
        variance = float(np.nanvar(Z))
    # A table of one value has no spread, and its errors are then relative to that value.
    sigma = np.sqrt(variance * n_observed / (n_observed - 1) or mean_square)
    shift = np.zeros(Z.shape[1])
    if recenter:
        is_known = ~missing
        is_known.ravel()[reference] = False
        shift = current.sum(axis=0, where=is_known) / np.maximum(is_known.sum(axis=0), 1)
        np.subtract(current, shift, out=current, where=~missing)
    truth = cells[reference]
    cells[reference] = 0.0
    empty = missing.all(axis=0)
    missing[:, empty] = False
    missing.ravel()[reference] = True
    hidden = np.flatnonzero(missing)
    rows, columns = np.divmod(hidden, Z.shape[1])
    cap = min(len(Z) - 1, int((~empty).sum()) - 1, max_components or len(Z))

    def error() -> float:
        misses = (cells.take(reference) - truth) / sigma
        return float(np.sqrt(misses @ misses / len(misses)))

    errors, ranks = [error()], [1]
    best, best_cells = 0, cells[hidden]
    rank, n_stalls, converged = 1, 0, False
    while not converged and len(errors) <= max_steps:
        _replace_cells.run(*_factors(current, rank), rows, columns, current)
        errors.append(error())
        ranks.append(rank)
        if errors[-1] < errors[best]:
            best, best_cells = len(errors) - 1, cells[hidden]
        stalled = errors[-2] - errors[-1] <= tolerance
        n_stalls = n_stalls + 1 if stalled else 0
        converged = stalled and (n_stalls > patience or rank == cap)
        rank += stalled
        # The number of steps is not known in advance.
        report_progress(len(errors) / (len(errors) + 30))
    cells[hidden] = best_cells
    misses = cells[reference] - truth
    cells[reference] = truth
    if recenter:
        current += shift
    return DineofResult(current, ranks[best], np.array(errors), np.array(ranks), converged, misses)


def _factors(Z: FloatArray, rank: int) -> tuple[FloatArray, FloatArray]:
    """A and B such that ABᵀ is the best approximation of this rank."""
    # The hidden cells break any symmetry of the table.
    leading = partial(leading_eigenpairs, count=rank, may_repeat=False)
    if Z.shape[0] < Z.shape[1]:
        vectors = np.ascontiguousarray(leading(Z @ Z.T)[1])
        return vectors, Z.T @ vectors
    vectors = np.ascontiguousarray(leading(gram(Z))[1])
    scores = Scaling.identity(Z.shape[1]).score(Z, vectors.T)
    return scores, vectors


@kernel(MATRIX, MATRIX, INDICES, INDICES, OUT_MATRIX)
def _replace_cells(
    left: FloatArray, right: FloatArray, rows: IntArray, columns: IntArray, Z: FloatArray
) -> None:
    for cell in range(len(rows)):
        row, column, value = rows[cell], columns[cell], 0.0
        for a in range(left.shape[1]):
            value += left[row, a] * right[column, a]
        Z[row, column] = value
