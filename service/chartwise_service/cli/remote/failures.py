"""How a command fails: its exit code, and the API's messages in the command line's terms."""

import re

import click

from chartwise_service.row_numbers import shifted

EXIT_CODES = (
    "Exit codes: 0 done; 1 refused; 2 wrong usage; 3 the server is down or busy, so try again "
    "later; 4 the key is missing, wrong or too weak."
)
_QUOTED = re.compile(r"""((?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"))""")
_FIELD = re.compile(
    r"\b(absent|unknown|missing|na|rank|sheet|header|decimal|totals|transpose|verbatim|overwrite"
    r"|force|record)=(true\b|false\b)?"
)
_NAMES = r"(?:target|id|group|weight|drop|keep|na)\b"
# Where a word is the name of an option, and not plain English.
_OPTIONS = re.compile(
    rf"(?<=\bin ){_NAMES}(?:(?:, | or ){_NAMES})*"
    r"|(?:^|(?<=\. ))(?:target|id|group|weight|drop|keep|rank|sheet)"
    r"(?= (?:names|needs|is|chooses)\b)"
    r"|(?<=leave )transpose(?= out)"
)
_SPEC_OPTIONS = {
    "say so in the spec's types": "say --type COLUMN=category",
    "the spec's types": "--type",
    "spec: types": "--type",
    "types names": "--type names",
    "the spec's covariates": "--covariate",
    "spec: covariates": "--covariate",
    "covariates names": "--covariate names",
    "leave covariates out": "leave --covariate out",
    "Name one in geometry": "Name one with --set geometry=NAME",
    "the option sheet": "--sheet",
    "since missing is": "since --missing is",
}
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
        super().__init__(reworded(detail, first_row))
        self.detail, self.status = detail, status


class KeyRefused(Refused):
    exit_code = 4


class Unreachable(click.ClickException):
    exit_code = 3


def printable(text: str) -> str:
    """Keep users' text from driving the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def reworded(detail: str, first_row: int = 0) -> str:
    """An error or a warning with flags in place of fields, and with rows counted from 1."""
    message = shifted(detail, first_row + 1, "data row")
    if message != detail:
        message += " Data row 1 is the first below the header."
    for old, new in _REWORDED.items():
        message = message.replace(old, new)
    # Users' values stand in quotes, and stay as they are.
    pieces = _QUOTED.split(message)
    pieces[::2] = map(_with_flags, pieces[::2])
    return printable("".join(pieces))


def _with_flags(text: str) -> str:
    for old, new in _SPEC_OPTIONS.items():
        text = text.replace(old, new)
    text = _OPTIONS.sub(lambda names: re.sub(r"\b(?!or\b)(?=\w)", "--", names[0]), text)
    return _FIELD.sub(_flag, text)


def _flag(field: re.Match[str]) -> str:
    name = field[1]
    return {"true": f"--{name}", "false": f"--no-{name}"}.get(field[2], f"--{name} ")
