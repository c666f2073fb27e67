"""The names of models and aliases, and refs to versions."""

import re
from functools import lru_cache
from typing import TypeAlias

from chartwise.errors import InvalidInput, quoted

NAME_PATTERN = "[a-z][a-z0-9_-]{0,62}"
NUMBER_PATTERN = "[1-9][0-9]{0,8}"
PRODUCTION = "production"
LATEST = "latest"

Ref: TypeAlias = int | str
"""A version's number, an alias, or `latest`."""


def check_name(name: str, what: str = "model") -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InvalidInput(
            f"The {what} name {quoted([name])} must start with a lower-case letter, and go on "
            "with up to 62 lower-case letters, digits, '-' or '_'.",
            "invalid_name",
        )
    return name


def check_alias(alias: str) -> str:
    if alias == LATEST:
        raise InvalidInput(
            "'latest' always means the newest version, so it cannot be an alias.", "invalid_name"
        )
    return check_name(alias, "alias")


@lru_cache(maxsize=1024)
def parse_ref(text: str) -> Ref:
    if re.fullmatch(NUMBER_PATTERN, text):
        return int(text)
    if re.fullmatch(NAME_PATTERN, text):
        return text
    raise InvalidInput(
        f"The version {quoted([text])} must be a number from 1, an alias, or 'latest'.",
        "invalid_ref",
    )
