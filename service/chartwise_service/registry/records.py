"""What the registry keeps about models, versions and aliases."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from chartwise.data.hints import Hints
from chartwise.data.labels import Label
from chartwise.data.schema import Column, ReadOptions
from chartwise.errors import quoted
from chartwise_service.infrastructure.errors import NotFound
from chartwise_service.infrastructure.names import LATEST, Ref


def as_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class Facts(msgspec.Struct, frozen=True, kw_only=True):
    """What is known of a version without loading its artifact."""

    kind: str
    spec: dict[str, Any]
    features: tuple[str, ...] | None
    set_aside: tuple[str, ...] = ()
    """The training file's other columns, which later files may have too."""
    schema: tuple[Column, ...] | None = None
    """Null for a model of artifact format 1, whose columns are all numbers."""
    read_options: ReadOptions = ReadOptions()
    n_features: int
    n_rows: int
    classes: tuple[Label, ...] | None
    positive: Label | None
    operations: tuple[str, ...]
    description: str
    warnings: tuple[str, ...]

    @property
    def hints(self) -> Hints:
        return Hints.of_model(
            self.features,
            self.set_aside,
            self.schema,
            self.read_options,
            self.classes,
            self.spec.get("missing"),
        )

    @property
    def is_synthetic(self) -> bool:
        return self.description.casefold().startswith("synthetic")


class StoredArtifact(msgspec.Struct, frozen=True):
    key: str
    digest: str
    size: int


class Draft(msgspec.Struct, frozen=True):
    """A stored artifact that waits for its version number."""

    artifact: StoredArtifact
    facts: Facts
    summary: bytes
    """JSON."""


class Entry(msgspec.Struct, frozen=True):
    """Where to find a version."""

    id: int
    model: str
    version: int
    artifact: StoredArtifact


class ListedVersion(Facts, frozen=True, kw_only=True):
    """A version, as lists show it."""

    model: str
    version: int
    created_at: datetime
    digest: str
    aliases: tuple[str, ...]


class Version(ListedVersion, frozen=True, kw_only=True):
    """An immutable, fitted model. `digest` is the SHA-256 of its artifact."""

    summary: dict[str, Any]


class ModelInfo(msgspec.Struct, frozen=True):
    """A model: a name for a series of versions."""

    model: str
    latest: int
    n_versions: int
    aliases: dict[str, int]


class AliasMove(msgspec.Struct, frozen=True):
    """One change of an alias. `previous` is null when it was made, and `version` when removed."""

    sequence: int
    previous: int | None
    version: int | None
    forced: bool
    moved_at: datetime


class ModelIndex(msgspec.Struct, frozen=True):
    """All that is needed to resolve the refs of one model."""

    name: str
    revision: str | None
    entries: dict[int, Entry]
    """In ascending order."""
    aliases: dict[str, int]

    def find(self, ref: Ref) -> Entry | None:
        if ref == LATEST:
            return next(reversed(self.entries.values()), None)
        return self.entries.get(ref if isinstance(ref, int) else self.aliases.get(ref, 0))

    def resolve(self, ref: Ref) -> Entry:
        if entry := self.find(ref):
            return entry
        self.require_model()
        if isinstance(ref, int):
            raise NotFound(
                f"Model '{self.name}' has no version {ref}; its latest is {max(self.entries)}.",
                "version_not_found",
            )
        raise NotFound(
            f"Model '{self.name}' has no alias '{ref}'; "
            f"use a version number or {quoted([*self.aliases, LATEST])}.",
            "alias_not_found",
        )

    def require_model(self) -> None:
        if not self.entries:
            raise NotFound(f"There is no model '{self.name}'.", "model_not_found")

    def aliases_of(self, version: int) -> tuple[str, ...]:
        return tuple(alias for alias, target in self.aliases.items() if target == version)
