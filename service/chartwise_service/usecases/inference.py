"""Using a version: from a decoded request to named arrays."""

import asyncio
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from chartwise import InvalidInput, Model
from chartwise.data.table import Table
from chartwise.numerics.arrays import Outputs
from chartwise_service.codecs import Decoded, forms
from chartwise_service.metrics import Metrics
from chartwise_service.names import Ref
from chartwise_service.storage.records import Entry
from chartwise_service.traffic import Traffic
from chartwise_service.usecases.artifacts import BrokenVersion
from chartwise_service.usecases.batches import LONG, Batches
from chartwise_service.usecases.cache import ModelCache
from chartwise_service.usecases.catalog import Catalog
from chartwise_service.usecases.monitoring.recording import Recording
from chartwise_service.usecases.pooling import Pooling, can_share

# Least squares for each pattern of gaps costs far more than a projection.
_IMPUTE_FACTOR = 100
# It predicts anew for each category.
_EXPLANATION_FACTOR = 10


class Served(NamedTuple):
    entry: Entry
    model: Model


class Inference:
    def __init__(
        self,
        catalog: Catalog,
        cache: ModelCache,
        batches: Batches,
        metrics: Metrics,
        recording: Recording,
    ) -> None:
        self._catalog, self._cache, self._batches, self._metrics = catalog, cache, batches, metrics
        self._recording, self._pooling = recording, Pooling()

    async def open(self, name: str, ref: Ref) -> Served:
        entry = await self._catalog.resolve(name, ref)
        try:
            return Served(entry, await self._cache.get(entry))
        except BrokenVersion:
            # Its artifact is also missing if another replica has just deleted it.
            index = await asyncio.to_thread(self._catalog.refresh_model, name)
            entry = index.resolve(ref)
            return Served(entry, await self._cache.get(entry))

    async def predict(self, served: Served, request: Decoded[forms.PredictForm]) -> Outputs:
        fields = request.fields
        if request.ids is None and fields.record == "required":
            raise InvalidInput("record=required needs ids, one for each row.", "missing_field")
        outputs = await self._score(
            served, request, Model.predict, Traffic.count_predictions, include=fields.include
        )
        if request.ids is not None:
            outputs |= await self._recording.record(*served, request, outputs)
        return _with_ids(outputs, request)

    async def project(self, served: Served, request: Decoded[forms.RowsForm]) -> Outputs:
        outputs = await self._score(served, request, Model.project, Traffic.count_projections)
        return _with_ids(outputs, request)

    async def reconstruct(self, served: Served, request: Decoded[forms.ReconstructForm]) -> Outputs:
        fields = request.fields
        reconstruct = partial(
            served.model.reconstruct,
            request.table,
            scores=request.scores,
            n_components=fields.n_components,
            components=fields.components,
            absent=fields.absent,
            unknown=fields.unknown,
            missing=fields.missing,
        )
        work = 2 * _n_rows(request.table or request.scores)
        return _with_ids(await self._run(served, work, reconstruct), request)

    async def impute(self, served: Served, request: Decoded[forms.RowsForm]) -> Outputs:
        fields = request.fields
        impute = partial(
            served.model.impute,
            request.table,
            absent=fields.absent,
            unknown=fields.unknown,
            missing=fields.missing,
        )
        work = _IMPUTE_FACTOR * _n_rows(request.table)
        return _with_ids(await self._run(served, work, impute), request)

    async def simulate(self, served: Served, request: Decoded[forms.SimulateForm]) -> Outputs:
        fields = request.fields
        simulate = partial(served.model.simulate, fields.n, seed=fields.seed)
        return await self._run(served, 2 * fields.n, simulate)

    async def evaluate(self, served: Served, request: Decoded[forms.EvaluateForm]) -> Outputs:
        fields = request.fields
        evaluate = partial(
            served.model.evaluate,
            request.table,
            request.y,
            groups=request.groups,
            ordered=fields.ordered,
            sampling=fields.sampling,
            absent=fields.absent,
            unknown=fields.unknown,
            missing=fields.missing,
        )
        return await self._run(served, LONG, evaluate)

    async def _score(
        self,
        served: Served,
        request: Decoded[Any],
        method: Callable[..., Outputs],
        count: Callable[[Traffic, Outputs], None],
        **options: Hashable,
    ) -> Outputs:
        """Answer each row, and count the answers."""
        (entry, model), table = served, request.table
        assert table is not None
        options["absent"], options["unknown"] = request.fields.absent, request.fields.unknown
        options["missing"] = request.fields.missing
        cost = len(table.values) * model.row_cost
        if "explanation" in getattr(request.fields, "include", ()):
            cost *= _EXPLANATION_FACTOR

        def counted(outputs: Outputs) -> Outputs:
            count(self._metrics.traffic.of(entry.model, entry.version, model), outputs)
            return _named(entry, outputs)

        if not can_share(table, cost):
            return counted(await self._batches.run(cost, partial(method, model, table, **options)))
        purpose = entry.model, entry.version, method, *options.values()
        return await self._pooling.run(
            purpose, lambda rows: counted(method(model, rows, **options)), table, cost
        )

    async def _run(
        self, served: Served, rows_of_work: float, operation: Callable[[], Outputs]
    ) -> Outputs:
        cost = rows_of_work * served.model.row_cost
        return _named(served.entry, await self._batches.run(cost, operation))


def _named(entry: Entry, outputs: Outputs) -> Outputs:
    return {"model": entry.model, "version": entry.version, **outputs}


def _n_rows(table: Table | None) -> int:
    return 0 if table is None else len(table.values)


def _with_ids(outputs: Outputs, request: Decoded[Any]) -> Outputs:
    return outputs if (ids := request.row_ids) is None else outputs | {"ids": ids}
