"""What a job does: from an uploaded request to a stored artifact."""

from collections.abc import Callable

import chartwise
from chartwise.base import FitContext
from chartwise_service import wire
from chartwise_service.errors import FitFailed
from chartwise_service.limits import limits_of
from chartwise_service.settings import Settings
from chartwise_service.storage.objects import Objects
from chartwise_service.storage.queue import Task
from chartwise_service.storage.records import Draft
from chartwise_service.usecases.artifacts import store_artifact, store_model
from chartwise_service.wire.forms import FitForm


def perform(
    task: Task, settings: Settings, objects: Objects, report_progress: Callable[[float], None]
) -> Draft:
    limits = limits_of(settings)
    if task.action == "import":
        description = task.query.get("description", "")
        return store_artifact(objects, _upload(objects, task), limits, description)
    request = wire.decode(
        wire.Payload(task.content_type, _upload(objects, task), task.query), FitForm, limits
    )
    model = chartwise.fit(
        request.fields.spec,
        request.table,
        request.y,
        groups=request.groups,
        weights=request.weights,
        ids=request.ids,
        set_aside=request.set_aside,
        context=FitContext(limits, report_progress),
    )
    return store_model(objects, model, request.fields.description)


def _upload(objects: Objects, task: Task) -> bytes:
    body = objects.get(task.upload_key)
    if body is None:
        raise FitFailed("The job's upload is no longer in the store; send the request again.")
    return body
