"""How jobs fail, in a form that can cross between processes, and wait in the database."""

from collections.abc import Iterator

from chartwise import ChartwiseError, LimitExceeded
from chartwise_service.errors import FitFailed
from chartwise_service.storage.queue import Failure


def as_failure(error: ChartwiseError) -> Failure:
    return Failure(type(error).__name__, error.code, str(error))


def as_error(failure: Failure) -> ChartwiseError:
    classes = {each.__name__: each for each in _descendants(ChartwiseError)}
    return classes.get(failure.error_class, FitFailed)(failure.detail, failure.code)


def out_of_memory() -> ChartwiseError:
    return LimitExceeded(
        "The fit ran out of memory; send a smaller table, or give fits more memory.",
        "out_of_memory",
    )


def too_slow(seconds: float) -> ChartwiseError:
    return LimitExceeded(
        f"The fit passed its time limit of {seconds:g} seconds; "
        "send a smaller table or fewer candidates.",
        "time_limit",
    )


def kept_dying(attempts: int) -> ChartwiseError:
    return FitFailed(
        f"The fit's process died {attempts} times, most likely for want of memory; "
        "send a smaller table, or give fits more memory.",
        "fit_died",
    )


def _descendants(base: type[ChartwiseError]) -> Iterator[type[ChartwiseError]]:
    for child in base.__subclasses__():
        yield child
        yield from _descendants(child)
