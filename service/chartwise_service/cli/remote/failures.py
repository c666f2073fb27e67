"""How a command fails: its exit code, and the API's errors in the command line's terms."""

import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import click

if TYPE_CHECKING:
    from chartwise import ChartwiseError

EXIT_CODES = (
    "Exit codes: 0 done; 1 refused; 2 wrong usage; 3 the server is down or busy, so try again "
    "later; 4 the key is missing, wrong or too weak."
)
# An option is otherwise the flag of the same name.
_FLAGS = {"types": "--type", "covariates": "--covariate", "geometry": "--set geometry=NAME"}
_SWITCHES = ("header", "totals", "transpose", "force", "overwrite")
# The API's remedies for these do not apply here.
_BY_CODE = {
    "unauthenticated": "The server needs a valid key; set CHARTWISE_API_KEY, or say --key.",
    "missing_target": "The model needs outcomes; name their column in --target.",
}


class Rows(NamedTuple):
    """Which of the file's rows a request held."""

    first: int | None = 0
    """None if only their ids tell: they are the file's columns, or have been shuffled."""
    ids: Sequence[str] | None = None

    def name(self, row: int) -> str:
        key = f"{self.ids[row]!r:.200}" if self.ids else None
        if self.first is None:
            return f"The sample {key}"
        return f"data row {self.first + row + 1}" + (f" (id {key})" if key else "")


_WHOLE_FILE = Rows()


class Refused(click.ClickException):
    """The service, or its reader of files, says no. `problem` is as in the API."""

    def __init__(
        self, problem: Mapping[str, Any], status: int = 422, rows: Rows = _WHOLE_FILE
    ) -> None:
        segments = problem.get("segments") or [{"text": problem["detail"]}]
        text = "".join(_worded(segment, rows) for segment in segments)
        if rows.first is not None and any("row" in segment for segment in segments):
            text += " Data row 1 is the first below the header."
        super().__init__(printable(_BY_CODE.get(problem.get("code", ""), text)))
        self.problem, self.status = problem, status

    @classmethod
    def of(cls, error: "ChartwiseError") -> Self:
        import msgspec

        segments = msgspec.to_builtins(error.segments)
        return cls({"code": error.code, "detail": error.detail, "segments": segments})


class KeyRefused(Refused):
    exit_code = 4


class Unreachable(click.ClickException):
    exit_code = 3


def printable(text: str) -> str:
    """Keep users' text from driving the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _worded(segment: Mapping[str, Any], rows: Rows) -> str:
    if "row" in segment:
        return rows.name(segment["row"])
    if "option" in segment:
        flag = _flag(segment["option"], segment.get("value"))
        if _is_offered(flag.partition(" ")[0]):
            return flag
    return str(segment["text"])


def _is_offered(flag: str) -> bool:
    """Most options of a spec have no flag."""
    context = click.get_current_context(silent=True)
    if context is None:
        return True
    return any(flag in (*each.opts, *each.secondary_opts) for each in context.command.params)


def _flag(option: str, value: str | None) -> str:
    if option in _SWITCHES:
        return f"--no-{option}" if value == "false" else f"--{option}"
    flag = _FLAGS.get(option, f"--{option}")
    if value is None:
        return flag
    return f"{flag} COLUMN={value}" if option == "types" else f"{flag} {shlex.quote(value)}"
