"""The errors that Rollhouse and your own code raise to each other."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches


class InputError(Exception):
    """A mistake that the user can put right.

    Its message names the cause and the cure, and is shown with no traceback.
    """

    # For a mistake in a spec: what is wrong with each setting, by its dotted path, where that is known.
    by_setting: Mapping[str, str] = {}


class StillUnderWay(InputError, TimeoutError):
    """A run had not ended when the time to wait for it was up."""


class ToolError(Exception):
    """The call was understood but cannot be carried out. The model reads the message."""


class ArgumentError(ToolError):
    """The arguments make no sense to the tool, so the call counts as malformed."""


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """Returns a sentence that points to the nearest valid name, or lists them all when none is near."""
    names = list(valid)
    if nearest := get_close_matches(wrong, names, n=1, cutoff=0.5):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none yet."
