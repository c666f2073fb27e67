"""Models going into the object store, and coming out of it."""

import dataclasses
import hashlib
import io
import sys
import uuid

import msgspec

import chartwise
from chartwise import LimitExceeded, Limits, Model
from chartwise_service import codecs
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.errors import Unavailable
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.trash import put_unowned
from chartwise_service.registry.records import Draft, Entry, Facts, StoredArtifact


class BrokenVersion(Unavailable):
    code = "broken_version"

    @classmethod
    def of(cls, entry: Entry, cause: str) -> "BrokenVersion":
        return cls(
            f"Version {entry.version} of '{entry.model}' cannot be loaded: {cause} "
            "Restore its artifact from a backup, or use another version."
        )


def store_model(database: Database, objects: ObjectStore, model: Model, description: str) -> Draft:
    buffer = io.BytesIO()
    model.save(buffer)
    if (size := buffer.tell()) > (limit := model.limits.artifact_bytes):
        raise LimitExceeded(
            f"The fitted model takes {size:,} bytes; the limit is {limit:,}. "
            "Send a smaller table, or raise CHARTWISE_MAX_TRAINING_BYTES.",
            "artifact_too_large",
        )
    return store_artifact(database, objects, buffer.getvalue(), model.limits, description)


def store_artifact(
    database: Database, objects: ObjectStore, data: bytes, limits: Limits, description: str
) -> Draft:
    """Store an artifact, once it has proved usable. It is deleted unless it becomes a version."""
    model = _open(data, limits)
    facts, summary = _facts(model, description), codecs.encode_json(model.summary())
    digest = hashlib.sha256(data).hexdigest()
    # Equal models get an object each, so that deleting one version never touches another.
    key = f"artifacts/{digest}.{uuid.uuid4().hex[:12]}.zip"
    put_unowned(database, objects, key, data)
    return Draft(StoredArtifact(key, digest, len(data)), facts, summary)


def read_artifact(objects: ObjectStore, entry: Entry) -> bytes:
    data = objects.get(entry.artifact.key)
    if data is None:
        raise BrokenVersion.of(entry, "Its artifact is missing.")
    if hashlib.sha256(data).hexdigest() != entry.artifact.digest:
        raise BrokenVersion.of(entry, "Its artifact does not match its digest.")
    return data


def load_model(objects: ObjectStore, entry: Entry, limits: Limits) -> Model:
    data = read_artifact(objects, entry)
    try:
        # It met the limits of its day, which may since have been lowered.
        model = _open(data, Limits(artifact_bytes=sys.maxsize))
    except Exception as error:
        raise BrokenVersion.of(entry, str(error)) from error
    return dataclasses.replace(model, limits=limits)


def _open(data: bytes, limits: Limits) -> Model:
    model = chartwise.load(io.BytesIO(data), limits)
    model.warm_up()
    return model


def _facts(model: Model, description: str) -> Facts:
    classes = model.fit.label_classes
    positive = None
    if classes is not None and classes.positive_index is not None:
        positive = classes.labels[classes.positive_index]
    return Facts(
        kind=model.spec.kind,
        spec=msgspec.to_builtins(model.spec),
        features=model.features,
        set_aside=model.contents.schema.set_aside,
        schema=model.schema,
        read_options=model.contents.schema.read_options,
        n_features=model.contents.schema.count,
        n_rows=model.contents.n_rows,
        classes=None if classes is None else classes.labels,
        positive=positive,
        operations=tuple(sorted(model.fit.operations)),
        description=description,
        warnings=model.warnings,
    )
