from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Something the user can put right. The message names the cause and the cure, and is shown with no traceback."""


class ToolError(Exception):
    """The call was understood but cannot be carried out. The model reads the message."""


class ArgumentError(ToolError):
    """The arguments make no sense to the tool, so the call counts as malformed."""


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that points to the nearest valid name, or lists them all when none is near."""
    names = list(valid)
    if nearest := get_close_matches(wrong, names, n=1, cutoff=0.5):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none yet."


def summarise(error: BaseException) -> str:
    # An error from an actor carries its whole traceback, which the log already has.
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[-1]}"[:1000]
