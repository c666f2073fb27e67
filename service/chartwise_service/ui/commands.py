"""The commands that the pages suggest, ready to paste into a shell."""

import json
import shlex
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlencode

from litestar.types import Scope

from chartwise_service.infrastructure.http.requests import address_of
from chartwise_service.infrastructure.names import PRODUCTION
from chartwise_service.registry.records import ListedVersion
from chartwise_service.ui import columns

_MAX_COLUMNS = 30
_MAX_NUMBERS_OF_WIDE_ROW = 6
_EXAMPLE_ID = "example-1"


@dataclass(frozen=True)
class Commands:
    address: str
    has_keys: bool

    @classmethod
    def of(cls, scope: Scope) -> Self:
        return cls(address_of(scope), bool(scope["state"]["keys"]))

    def first_fit(self) -> str:
        body = {
            "spec": {"kind": "logistic"},
            "features": ["dose", "age"],
            "X": [[dose, age] for dose in range(1, 7) for age in (30, 60)],
            "y": [0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1],
        }
        return self._curl("first/versions", body=body)

    def promote(self, name: str, version: int | str, alias: str = PRODUCTION) -> str:
        return self._curl(f"{name}/aliases/{alias}", method="PUT", body={"version": version})

    def evaluate(self, version: ListedVersion) -> str:
        sampling = " -F sampling=population" if version.spec.get("prevalence") else ""
        return f"{self._use(version, 'evaluate')} -F file=@labelled.csv -F target=y{sampling}"

    def use(self, version: ListedVersion) -> str:
        """Predict a made-up row under an id, or else project one."""
        predicts = "predict" in version.operations
        operation, names = "predict" if predicts else "project", version.features
        body: dict[str, Any] = {"ids": [_EXAMPLE_ID]} if predicts else {}
        every = columns.of(version)
        row = {each.name: columns.example(version, each, at + 1) for at, each in enumerate(every)}
        if len(every) <= _MAX_COLUMNS:
            body["X"] = [list(row.values()) if names is None else row]
        elif names is not None:
            # Only numbers can be absent without being missing, and a composition needs a part.
            parts = [each.name for each in every if each.type == "part"]
            numbers = parts or [each.name for each in every if each.type == "number"]
            left_out = set(numbers[_MAX_NUMBERS_OF_WIDE_ROW:])
            body["X"] = [{name: cell for name, cell in row.items() if name not in left_out}]
            body["absent"] = "zero"
        else:
            ids = f" -F ids={_EXAMPLE_ID}" if predicts else ""
            return f"{self._use(version, operation)} -F file=@row.csv -F header=false{ids}"
        return self._use(version, operation, body=body)

    def send_outcome(self, version: ListedVersion) -> str:
        body = {"ids": [_EXAMPLE_ID], "y": [(version.classes or (0,))[-1]]}
        return self._curl(f"{version.model}/outcomes", body=body)

    def recalibrate(self, version: ListedVersion) -> str:
        return self._use(version, "recalibrate", method="POST")

    def compare(self, version: ListedVersion, other: str) -> str:
        query = urlencode({"version": other, "against": version.version})
        return self._curl(f"{version.model}/comparison?{query}")

    def reset_alarm(self, version: ListedVersion) -> str:
        return self._use(version, "alarm/reset", method="POST")

    def shorten_wait(self, name: str) -> str:
        return self._curl(f"{name}/monitoring", method="PUT", body={"outcome_wait": 86_400})

    def _use(self, version: ListedVersion, operation: str, **how: Any) -> str:
        return self._curl(f"{version.model}/{operation}?version={version.version}", **how)

    def _curl(self, path: str, *, method: str | None = None, body: object = None) -> str:
        words = ["curl", *(["-X", method] if method else []), f"{self.address}/v1/models/{path}"]
        if body is not None:
            # Escapes keep a name's control characters out of the terminal.
            words += ["-d", json.dumps(body, ensure_ascii=True)]
        key = ' -H "Authorization: Bearer $CHARTWISE_API_KEY"' if self.has_keys else ""
        return shlex.join(words) + key
