"""How a command fails: its exit code, and the API's messages in the command line's terms."""

import re

import click

from chartwise_service.row_numbers import shifted

EXIT_CODES = (
    "Exit codes: 0 done; 1 refused; 2 wrong usage; 3 the server is down or busy, so try again "
    "later; 4 the key is missing, wrong or too weak."
)
_FIELD = re.compile(
    r"\b(absent|unknown|header|decimal|totals|transpose|verbatim|overwrite|force|record)"
    r"=(true\b|false\b)?"
)
_ROLES = re.compile(r"(?<= in )(?:target|id|group|drop|keep)\b(?:(?:, | or )(?:id|group|drop)\b)*")
_REWORDED = {
    'Send "force": true': "Say --force",
    "send y, or name a file's column": "name a column",
    "Send a valid key, as 'Authorization: Bearer KEY'.": (
        "The server needs a valid key; set CHARTWISE_API_KEY, or say --key."
    ),
}


class Refused(click.ClickException):
    """The service, or its reader of files, says no."""

    def __init__(self, detail: str, status: int = 422, first_row: int = 0) -> None:
        super().__init__(_reworded(detail, first_row))
        self.detail, self.status = detail, status


class KeyRefused(Refused):
    exit_code = 4


class Unreachable(click.ClickException):
    exit_code = 3


def printable(text: str) -> str:
    """Keep users' text from driving the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _reworded(detail: str, first_row: int) -> str:
    message = shifted(detail, first_row + 1, "data row")
    if message != detail:
        message += " Data row 1 is the first below the header."
    for old, new in _REWORDED.items():
        message = message.replace(old, new)
    message = _FIELD.sub(_flag, message)
    message = _ROLES.sub(lambda roles: re.sub(r"\b(?!or\b)(?=\w)", "--", roles[0]), message)
    return printable(message)


def _flag(field: re.Match[str]) -> str:
    name = field[1]
    return {"true": f"--{name}", "false": f"--no-{name}"}.get(field[2], f"--{name} ")
