"""Files that only their owner can open, as they hold training rows and ids."""

from contextlib import suppress
from pathlib import Path


def make_private_folder(path: Path) -> None:
    """Create it, or close one of ours that is open to others."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.mkdir(mode=0o700, exist_ok=True)
    _shut_out_others(path)


def make_private_file(path: Path) -> None:
    """Create it empty, or close one of ours that is open to others."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # An existing file is not opened, as closing it would drop this process's locks on it.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    _shut_out_others(path)


def _shut_out_others(path: Path) -> None:
    # A backup may be mounted read-only, and a volume may belong to another user of our group.
    with suppress(OSError):
        path.chmod(path.stat().st_mode & ~0o077)
