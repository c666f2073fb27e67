"""Searching for deleted keys in SQLite's file.

Even with `secure_delete`, SQLite leaves a stale copy of a few rows in a thousand, in the unused
part of pages that it has rebalanced. The search runs in a process of its own, because closing the
file in this one would drop SQLite's locks on it.
"""

import mmap
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

KEY_START, KEY_END = b"\xfe", b"\xff"
"""Stored keys lie between these, which no UTF-8 contains."""
_KEY = re.compile(b"%b[^%b%b]+%b" % (KEY_START, KEY_START, KEY_END, KEY_END))
_MAX_SEARCHES = 4
"""Up to here, a pass over the file for each key is quicker than one that stops at every key."""


def may_contain(path: str, keys: Iterable[bytes]) -> bool:
    command = [sys.executable, "-I", "-S", __file__, path]
    return subprocess.run(command, input=b"".join(keys), check=False).returncode != 0


if __name__ == "__main__":
    wanted = set(_KEY.findall(sys.stdin.buffer.read()))
    with Path(sys.argv[1]).open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if len(wanted) <= _MAX_SEARCHES:
        sys.exit(any(content.find(key) >= 0 for key in wanted))
    sys.exit(any(match[0] in wanted for match in _KEY.finditer(content)))
