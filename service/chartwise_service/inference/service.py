"""The one path of a request that uses a version: resolve, decode, score, record and encode."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Protocol, TypeVar

from chartwise import InvalidInput, Model
from chartwise.errors import message
from chartwise.numerics.arrays import Outputs
from chartwise_service.codecs import Decoded, forms
from chartwise_service.inference.micro_batcher import MicroBatcher, can_share
from chartwise_service.infrastructure.executor import LONG, BoundedExecutor, Work
from chartwise_service.infrastructure.names import Ref
from chartwise_service.monitoring.service import Monitoring
from chartwise_service.registry.cache import LoadedVersion, ModelCache

R_co = TypeVar("R_co", covariant=True)

FORMS: dict[str, type[forms.Form]] = {
    "predict": forms.PredictForm,
    "project": forms.ProjectForm,
    "reconstruct": forms.ReconstructForm,
    "impute": forms.RowsForm,
    "simulate": forms.SimulateForm,
    "evaluate": forms.EvaluateForm,
}
"""The fields that each operation takes."""

# Least squares for each pattern of missing values costs far more than a projection.
_IMPUTE_FACTOR = 100
# A chart predicts anew for each category, and a PCA passes over its components several times.
_EXPLANATION_FACTOR = 10


class Adapter(Protocol[R_co]):
    """One request in an interface's own format. The service decides where each step runs."""

    def request(self, model: Model) -> Work[tuple[str, Decoded[Any]]]:
        """The operation that it asks for, and that operation's input."""

    def reply(self, model: Model, outputs: Outputs) -> Work[R_co]: ...


class Inference:
    def __init__(
        self, cache: ModelCache, executor: BoundedExecutor, monitoring: Monitoring
    ) -> None:
        self._cache, self._executor, self._batcher = cache, executor, MicroBatcher()
        self._traffic, self._record = monitoring.metrics.traffic, monitoring.record
        self._observe = monitoring.columns.counter.observe

    async def infer(
        self, name: str, ref: Ref, adapter: Adapter[R_co], *, is_counted: bool = True
    ) -> R_co:
        """A row that a person tries is not `is_counted` among the version's traffic."""
        version = entry, model = await self._cache.open(name, ref)
        operation, request = await self._executor.run(*adapter.request(model))
        ids = request.ids
        if operation == "predict" and ids is None and request.fields.record == "required":
            raise InvalidInput(
                message("`record=required` needs ids, one for each row."), "missing_field"
            )
        if request.segments and operation == "predict" and ids is None:
            raise InvalidInput(
                message("Segments are kept with recorded predictions, so they need ids."),
                "missing_field",
            )
        if operation in ("predict", "project"):
            answers = await self._score(version, operation, request, is_counted)
        else:
            rows_of_work, call = _bind(model, operation, request)
            answers = await self._executor.run(rows_of_work * model.row_cost, call)
        outputs = {"model": entry.model, "version": entry.version, **answers}
        if operation == "predict" and ids is not None:
            outputs |= await self._record(entry, model, request, outputs)
            if model.is_judged_by_interval and "interval" not in request.fields.include:
                # It was only for the record. A write that timed out may still read the original.
                outputs = {k: v for k, v in outputs.items() if k not in ("lower", "upper")}
        if operation != "evaluate" and (row_ids := request.row_ids) is not None:
            outputs["ids"] = row_ids
        return await self._executor.run(*adapter.reply(model, outputs), admitted=True)

    async def _score(
        self, version: LoadedVersion, operation: str, request: Decoded[Any], is_counted: bool
    ) -> Outputs:
        """Answer each row, and count the answers."""
        (entry, model), table, fields = version, request.table, request.fields
        assert table is not None
        method, options = getattr(model, operation), _column_options(fields)
        cost = len(table.values) * model.row_cost
        if fields.include:
            options["include"] = fields.include
            if "explanation" in fields.include:
                cost *= _EXPLANATION_FACTOR
        if model.is_judged_by_interval and operation == "predict" and request.ids is not None:
            options["include"] = frozenset({*fields.include, "interval"})
        key = entry.model, entry.version, operation, is_counted, *options.values()
        if is_counted:
            options["observe"] = partial(self._observe, entry.id, model)

        def counted(outputs: Outputs) -> Outputs:
            if is_counted:
                self._traffic.of(entry.model, entry.version, model).count(operation, outputs)
            return outputs

        if not can_share(table, cost):
            return counted(await self._executor.run(cost, partial(method, table, **options)))
        return await self._batcher.run(
            key, lambda rows: counted(method(rows, **options)), table, cost
        )


def _column_options(fields: Any) -> dict[str, Hashable]:
    return {"absent": fields.absent, "unknown": fields.unknown, "missing": fields.missing}


def _bind(
    model: Model, operation: str, request: Decoded[Any]
) -> tuple[float, Callable[[], Outputs]]:
    """An operation whose rows share no call: its cost in projected rows, and the call."""
    fields, table = request.fields, request.table
    if operation == "simulate":
        return 2 * fields.n, partial(model.simulate, fields.n, seed=fields.seed)
    rows = table or request.scores
    assert rows is not None
    call = partial(getattr(model, operation), table, **_column_options(fields))
    if operation == "impute":
        return _IMPUTE_FACTOR * len(rows.values), call
    if operation == "reconstruct":
        return 2 * len(rows.values), partial(
            call,
            scores=request.scores,
            n_components=fields.n_components,
            components=fields.components,
        )
    return LONG, partial(
        call,
        request.y,
        groups=request.groups,
        weights=request.weights,
        segments=request.segments,
        ordered=fields.ordered,
        sampling=fields.sampling,
    )
