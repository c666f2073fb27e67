"""Requests as clients send them."""

import io
import json

import httpx
import pyarrow as pa
import pyarrow.parquet

from chartwise.data.hints import NO_HINTS
from chartwise.limits import DEFAULT_LIMITS
from chartwise_service.codecs import JSON, FitForm, Payload, PredictForm, TrainingForm, decode
from chartwise_service.training.inspection import inspect_table


def send(body, form=PredictForm, content_type="", limits=DEFAULT_LIMITS, hints=NO_HINTS, **query):
    body = body.encode() if isinstance(body, str) else body
    if form is FitForm and content_type == "":
        query = {"spec": '{"kind": "pca"}'} | query
    return decode(Payload(content_type, body, query), form, limits, hints)


def send_json(value, form=PredictForm, **more):
    return send(json.dumps(value), form, JSON, **more)


def send_form(files, fields=None, form=FitForm, **more):
    fields = ({"spec": '{"kind": "pca"}'} if form is FitForm else {}) | (fields or {})
    files = {name: (f"{name}.csv", io.BytesIO(_bytes(data))) for name, data in files.items()}
    request = httpx.Request("POST", "http://localhost", data=fields, files=files)
    return send(request.read(), form, request.headers["content-type"], **more)


def inspect(body, **query):
    """How a fit would read a file."""
    return inspect_table(send(body, TrainingForm, **query))


def parquet(table, **options):
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file, **options)
    return file.getvalue()


def arrow(table, new=pa.ipc.new_stream, **options):
    file = io.BytesIO()
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return file.getvalue()


def _bytes(data):
    return data.encode() if isinstance(data, str) else data
