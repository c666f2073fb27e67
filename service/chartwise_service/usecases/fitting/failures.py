"""Errors in a form that can cross between processes, and wait in the database."""

from collections.abc import Iterator

from chartwise import ChartwiseError
from chartwise_service.errors import FitFailed
from chartwise_service.storage.queue import Failure


def as_failure(error: ChartwiseError) -> Failure:
    return Failure(type(error).__name__, error.code, str(error))


def as_error(failure: Failure) -> ChartwiseError:
    classes = {each.__name__: each for each in _descendants(ChartwiseError)}
    return classes.get(failure.error_class, FitFailed)(failure.detail, failure.code)


def _descendants(base: type[ChartwiseError]) -> Iterator[type[ChartwiseError]]:
    for child in base.__subclasses__():
        yield child
        yield from _descendants(child)
