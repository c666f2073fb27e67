"""How a fit fails through no fault in its table."""

from chartwise import ChartwiseError, LimitExceeded
from chartwise_service.infrastructure.errors import FitFailed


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
