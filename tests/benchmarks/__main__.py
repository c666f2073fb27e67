"""Run every benchmark, or those that are named: python -m tests.benchmarks [NAME ...]."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ONLY_IF_NAMED = {"soak"}
# These start servers as users do, with no limit on threads but their cores.
UNLIMITED = {"serving", "soak"}
ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def benchmarks():
    files = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    names = [file.stem for file in files if '__name__ == "__main__"' in file.read_text()]
    return sorted(names, key=lambda name: name != "serving")


def passes(name):
    print(f"\n## {name}\n", flush=True)
    command = [sys.executable, "-m", f"{__package__}.{name}"]
    inherited = {key: value for key, value in os.environ.items() if key not in ONE_BLAS_THREAD}
    limits = {} if name in UNLIMITED else ONE_BLAS_THREAD
    return subprocess.run(command, env=inherited | limits).returncode == 0


def main(names):
    if not shutil.which("wrk"):
        return "The benchmarks need wrk; on Debian or Ubuntu, run `apt-get install wrk`."
    known = benchmarks()
    if unknown := [name for name in names if name not in known]:
        return f"There is no benchmark {', '.join(unknown)}; choose from {', '.join(known)}."
    names = names or [name for name in known if name not in ONLY_IF_NAMED]
    if failed := [name for name in names if not passes(name)]:
        return f"\nThese missed a required figure, or failed: {', '.join(failed)}."
    print(f"\nEvery required figure is met in {', '.join(names)}.")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
