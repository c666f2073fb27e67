"""Renumbering the rows that a message names."""

import re

# Users' values stand in quotes, and stay as they are.
_ROW = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|\b(X )?row (\d+)""")


def shifted(message: str, by: int, word: str | None = None) -> str:
    """Add to each row's number, and put `word`, if given, in place of "row" or "X row".

    >>> shifted("X row 2, column 'row 1' is a gap.", 100)
    "X row 102, column 'row 1' is a gap."
    """

    def renumber(match: re.Match[str]) -> str:
        if match[2] is None:
            return match[0]
        return f"{word or (match[1] or '') + 'row'} {int(match[2]) + by}"

    return _ROW.sub(renumber, message)
