"""Settings of the interpreter and the allocator that suit a process that serves."""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# The event loop gives up the GIL at each read and write, and may wait this long to get it back.
_SWITCH_SECONDS = 0.0002
# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


@contextmanager
def freeze_gc() -> Iterator[None]:
    """What the block builds lasts as long as the process, so the collector never looks at it.

    Each look would delay the start, and later stop every request, by a tenth of a second.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def tune_for_serving() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    # By default, each large request maps its buffers afresh, and pays a fault for each page.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)
        # Each arena keeps that much, and by default each thread gets its own.
        mallopt(_M_ARENA_MAX, 2)
