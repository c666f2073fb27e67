"""The child process that runs a job, so that no fit can stall or crash the server."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, TypeAlias

import chartwise
from chartwise import ChartwiseError
from chartwise.kinds.base import FitContext
from chartwise_service import codecs
from chartwise_service.codecs.forms import FitForm
from chartwise_service.infrastructure.child_process import ChildProcess
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.errors import Failure, FitFailed, Unavailable, as_failure
from chartwise_service.infrastructure.limits import limits_of
from chartwise_service.infrastructure.logs import log
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.settings import Settings
from chartwise_service.registry.artifacts import store_artifact, store_model
from chartwise_service.registry.records import Draft
from chartwise_service.training.errors import out_of_memory
from chartwise_service.training.inspection import spec_of
from chartwise_service.training.store import Task

_CLUSTER_SECONDS = 5


class Tasks:
    def __init__(self, settings: Settings, report_progress: Callable[[float], None]) -> None:
        self._database, self._objects = Database(settings), ObjectStore(settings)
        self._context = FitContext(limits_of(settings), report_progress)
        self._scheduler = settings.dask_scheduler

    def perform(self, task: Task) -> Draft:
        database, objects, limits = self._database, self._objects, self._context.limits
        if task.action == "import":
            description = task.query.get("description", "")
            return store_artifact(database, objects, _upload(objects, task), limits, description)
        return store_model(database, objects, *self._fit(task))

    def _fit(self, task: Task) -> tuple[chartwise.Model, str]:
        request = codecs.decode(
            codecs.Payload(task.content_type, _upload(self._objects, task), task.query),
            FitForm,
            self._context.limits,
        )
        fit = partial(
            chartwise.fit,
            spec_of(request),
            request.table,
            request.y,
            groups=request.groups,
            weights=request.weights,
            ids=request.ids,
            set_aside=request.set_aside,
            na=request.na,
            keep=request.keep,
            context=self._context,
        )
        model = fit() if self._scheduler is None else _with_cluster(self._scheduler, fit)
        return model, request.fields.description


def _with_cluster(scheduler: str, fit: Callable[[], chartwise.Model]) -> chartwise.Model:
    """A cluster only saves time, so without it the same model is fitted here."""
    import joblib
    from distributed import Client

    try:
        with Client(scheduler, timeout=_CLUSTER_SECONDS) as client:
            client.wait_for_workers(1, timeout=_CLUSTER_SECONDS)
            threading.Thread(target=_close_once_deserted, args=[client], daemon=True).start()
            with joblib.parallel_config(backend="dask", n_jobs=-1):
                return fit()
    except (chartwise.ChartwiseError, MemoryError):
        raise
    except Exception as error:
        log.warning("fitting without the cluster", cause=repr(error))
    return fit()


def _close_once_deserted(client: Any) -> None:
    """Dask would wait for ever for new workers. Closing cancels the tasks."""
    # The wait also fails once the fit has ended, and has closed the client itself.
    with suppress(Exception), closing(client):
        while client.status != "closed":
            client.wait_for_workers(1, timeout=_CLUSTER_SECONDS)
            time.sleep(1)


def _upload(objects: ObjectStore, task: Task) -> bytes:
    body = objects.get(task.upload_key)
    if body is None:
        raise FitFailed("The job's upload is no longer in the store; send the request again.")
    return body


Message: TypeAlias = float | Draft | Failure
"""The share of the task that is done, or its result."""


class FitProcess(ChildProcess[Task, Message]):
    def __init__(self, settings: Settings) -> None:
        super().__init__(_serve, settings)


def _serve(pipe: Connection, settings: Settings) -> None:
    sending = threading.Lock()

    def send(message: Message) -> None:
        with sending:
            pipe.send(message)

    tasks = Tasks(settings, lambda share: send(float(share)))
    with suppress(EOFError):
        while task := pipe.recv():
            try:
                send(tasks.perform(task))
            except Exception as error:
                send(as_failure(_explain(error)))


def _explain(error: Exception) -> ChartwiseError:
    if isinstance(error, Unavailable):
        log.warning("outage", code=error.code, cause=str(error.__cause__))
    if isinstance(error, ChartwiseError):
        return error
    if isinstance(error, MemoryError):
        return out_of_memory()
    log.error("fit failed", exc_info=error)
    return FitFailed("The fit failed through a fault in chartwise; the server's log has details.")
