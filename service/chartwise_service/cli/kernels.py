"""Where numba keeps the compiled kernels, and compiling them ahead for other machines.

numba reads its variables as it is imported, so all of this runs before the core loads.
"""

import atexit
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

_AVX2 = {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_AVX512 = _AVX2 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
# LLVM's names for whole families of processors, fastest first, with the features that each needs.
# Every 64-bit Arm processor has vector instructions.
_FAMILIES: dict[str, dict[str, set[str]]] = {
    "x86_64": {"x86-64-v4": _AVX512, "x86-64-v3": _AVX2},
    "aarch64": {"generic": set()},
}


def choose_cache(data_path: Path) -> None:
    """Start from CHARTWISE_BAKED_KERNELS if it can be done, and else find somewhere to write."""
    if "NUMBA_CACHE_DIR" in os.environ:
        return
    if baked := _best_baked():
        # numba ignores a cache that it cannot write to. It replaces files whole, so links will do.
        cache = tempfile.mkdtemp(prefix="chartwise-kernels-")
        atexit.register(shutil.rmtree, cache, ignore_errors=True)
        shutil.copytree(baked, cache, copy_function=os.symlink, dirs_exist_ok=True)
        os.environ.update(_variables(baked.name, Path(cache)))
        return
    core = find_spec("chartwise")
    assert core is not None and core.origin is not None
    if not os.access(Path(core.origin).parent, os.W_OK):
        os.environ["NUMBA_CACHE_DIR"] = str(data_path / "kernels")


def bake(folder: Path) -> None:
    """Compiling runs the kernels, so it covers the families that this processor belongs to."""
    for family in _own_families():
        subprocess.run(
            [sys.executable, "-m", "chartwise_service", "compile"],
            env=os.environ | _variables(family, folder / family),
            check=True,
        )


def _best_baked() -> Path | None:
    if not (folder := os.environ.get("CHARTWISE_BAKED_KERNELS")):
        return None
    candidates = (Path(folder, family).resolve() for family in _own_families())
    return next(filter(Path.is_dir, candidates), None)


def _own_families() -> list[str]:
    from llvmlite.binding import get_host_cpu_features

    return [
        family
        for family, needed in _FAMILIES.get(platform.machine(), {}).items()
        if all(get_host_cpu_features().get(feature) for feature in needed)
    ]


def _variables(family: str, cache: Path) -> dict[str, str]:
    """By default, numba keys its cache by the exact processor and every feature of it."""
    return {"NUMBA_CPU_NAME": family, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(cache)}
