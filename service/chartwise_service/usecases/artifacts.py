"""Models going into the object store, and coming out of it."""

import hashlib
import io
import uuid

import msgspec

import chartwise
from chartwise import ChartwiseError, Limits, Model
from chartwise_service import wire
from chartwise_service.errors import Unavailable
from chartwise_service.storage.objects import Objects
from chartwise_service.storage.records import Draft, Entry, Facts, StoredArtifact


class BrokenVersion(Unavailable):
    code = "broken_version"

    @classmethod
    def of(cls, entry: Entry, cause: str) -> "BrokenVersion":
        return cls(
            f"Version {entry.version} of '{entry.model}' cannot be loaded: {cause} "
            "Restore its artifact from a backup, or use another version."
        )


def store_model(objects: Objects, model: Model, description: str) -> Draft:
    buffer = io.BytesIO()
    model.save(buffer)
    return store_artifact(objects, buffer.getvalue(), model.limits, description)


def store_artifact(objects: Objects, data: bytes, limits: Limits, description: str) -> Draft:
    """Store an artifact, once it has proved loadable."""
    model = chartwise.load(io.BytesIO(data), limits)
    facts, summary = _facts(model, description), wire.encode_json(model.summary())
    digest = hashlib.sha256(data).hexdigest()
    # Equal models get an object each, so that deleting one version never touches another.
    key = f"artifacts/{digest}.{uuid.uuid4().hex[:12]}.zip"
    objects.put(key, data)
    return Draft(StoredArtifact(key, digest, len(data)), facts, summary)


def read_artifact(objects: Objects, entry: Entry) -> bytes:
    data = objects.get(entry.artifact.key)
    if data is None:
        raise BrokenVersion.of(entry, "Its artifact is missing.")
    if hashlib.sha256(data).hexdigest() != entry.artifact.digest:
        raise BrokenVersion.of(entry, "Its artifact does not match its digest.")
    return data


def load_model(objects: Objects, entry: Entry, limits: Limits) -> Model:
    data = read_artifact(objects, entry)
    try:
        model = chartwise.load(io.BytesIO(data), limits)
    except ChartwiseError as error:
        raise BrokenVersion.of(entry, str(error)) from error
    model.fit.warm_up()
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
        n_features=model.fit.n_features,
        n_rows=model.contents.n_rows,
        classes=None if classes is None else classes.labels,
        positive=positive,
        operations=tuple(sorted(model.fit.operations)),
        description=description,
        warnings=model.warnings,
    )
