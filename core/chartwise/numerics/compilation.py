"""How numba compiles the per-row code: serially, without the GIL, and only on first use."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# The rest of fastmath would assume away the NaNs and infinities that the kernels test for.
_ARITHMETIC = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_INTERNAL = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_ARITHMETIC}
_SHARED_SOURCES = Path(__file__), Path(__file__).with_name("simd.py")


def kernel(function: Function) -> Function:
    """Compile a function that only compiled code calls, and that allocates nothing.

    It counts no references, which threads that share a model would otherwise contend for.
    """
    return cast(Function, numba.njit(function, _nrt=False, **_INTERNAL))


def inlined(function: Function) -> Function:
    """A `kernel` that is merged into its callers."""
    return cast(Function, numba.njit(function, _nrt=False, forceinline=True, **_INTERNAL))


def allocator(function: Function) -> Function:
    """Compile a function that only compiled code calls, and that makes arrays."""
    return cast(Function, numba.njit(function, _nrt=True, **_INTERNAL))


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls, and keep its machine code on disk.

    numba notices a change to the function's own file, but not to a file that it calls into. So
    the cache's name has a digest of what all kernels share and, in a package named `kernels`, of
    that whole package.
    """
    folder = Path(function.__code__.co_filename).parent
    sources = sorted(folder.glob("*.py")) if folder.name == "kernels" else []
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in (*_SHARED_SOURCES, *sources)))
    function.__qualname__ += f"_{digest.hexdigest()[:12]}"
    compiled = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **_ARITHMETIC)
    # Where no folder is writable, each process compiles for itself.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)
