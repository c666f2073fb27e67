"""API keys and their scopes."""

import hashlib
import hmac
from typing import Literal, TypeAlias

from chartwise.errors import InvalidInput
from chartwise_service.infrastructure.errors import Forbidden, Unauthenticated

Access: TypeAlias = Literal["read", "predict", "manage"]
_RANKS: dict[str, int] = {"read": 1, "predict": 2, "manage": 3}


class Keys:
    """Only digests are kept, so that no key can reach a log."""

    def __init__(self, setting: str) -> None:
        self._ranks: list[tuple[bytes, int]] = []
        for position, entry in enumerate(filter(str.strip, setting.split(",")), 1):
            scope, _, key = (part.strip() for part in entry.partition(":"))
            if scope not in _RANKS or not key:
                raise InvalidInput(
                    f"API key {position} must have the form scope:key, "
                    "where the scope is read, predict or manage."
                )
            self._ranks.append((_digest(key.encode()), _RANKS[scope]))

    def __bool__(self) -> bool:
        return bool(self._ranks)

    def require(self, key: bytes | None, access: Access) -> None:
        """Without any keys, everything is allowed."""
        if not self._ranks:
            return
        given = _digest(key or b"")
        # Every digest is compared, so the time says nothing about which one matched.
        rank = max(rank * hmac.compare_digest(given, known) for known, rank in self._ranks)
        if not rank:
            raise Unauthenticated("Send a valid key, as 'Authorization: Bearer KEY'.")
        if rank < _RANKS[access]:
            raise Forbidden(f"This needs a key with the scope '{access}'.", "scope_too_small")


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
