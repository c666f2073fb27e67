"""What a job does: from an uploaded request to a stored artifact."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import chartwise
from chartwise.kinds.base import FitContext
from chartwise_service import codecs
from chartwise_service.codecs.forms import FitForm
from chartwise_service.errors import FitFailed
from chartwise_service.limits import limits_of
from chartwise_service.logs import log
from chartwise_service.settings import Settings
from chartwise_service.storage.database import Database
from chartwise_service.storage.objects import Objects
from chartwise_service.storage.queue import Task
from chartwise_service.storage.records import Draft
from chartwise_service.usecases.artifacts import store_artifact, store_model

_CLUSTER_SECONDS = 5


class Tasks:
    def __init__(self, settings: Settings, report_progress: Callable[[float], None]) -> None:
        self._database, self._objects = Database(settings), Objects(settings)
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
            request.fields.spec,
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


def _upload(objects: Objects, task: Task) -> bytes:
    body = objects.get(task.upload_key)
    if body is None:
        raise FitFailed("The job's upload is no longer in the store; send the request again.")
    return body
