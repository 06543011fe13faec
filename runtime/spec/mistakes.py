"""Ties a refusal to the settings that it is about, so that a form can mark their fields."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from runtime.errors import InputError

# Names become parts of metric tags and of paths.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]*$"
BOUNDS = {"greater_than": "above", "greater_than_equal": "at least", "less_than": "below", "less_than_equal": "at most"}


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Marks an InputError from the block as being about the setting at this dotted path. Its message stays the same."""
    try:
        yield
    except InputError as error:
        error.by_setting = error.by_setting or {path: str(error)}
        raise


def mistakes_by_setting(error: ValidationError) -> dict[str, str]:
    """Returns a plain sentence for each setting that is wrong, by its dotted path. The whole spec's path is empty."""
    return {".".join(map(str, problem["loc"])): _plain_words(problem) for problem in error.errors()}


def _plain_words(problem: ErrorDetails) -> str:
    given = f"{problem['input']!r:.60}"
    context = problem.get("ctx", {})
    match problem["type"]:
        case "value_error":
            text = str(context["error"])
            return text if "." in text.partition(" ")[0] else text[:1].upper() + text[1:]
        case "missing":
            return "Fill this in."
        case "int_parsing" | "int_type" | "int_from_float":
            return f"{given} is not a whole number. Write it in digits alone, such as 10."
        case "float_parsing" | "float_type" | "finite_number":
            return f"{given} is not a number. Write it like 0.5 or 2e-5."
        case kind if kind in BOUNDS:
            (bound,) = context.values()
            return f"It must be {BOUNDS[kind]} {str(bound).removesuffix('.0')}."
        case "literal_error":
            return f"Choose {context['expected']}."
        case "string_pattern_mismatch" if context["pattern"] == NAME_PATTERN:
            return "Use only letters, digits, '.', '_' and '-', and start with a letter or a digit."
        case "string_pattern_mismatch":
            return f"{given} is not in the form that this setting takes."
        case "dict_type" | "model_type":
            return "Write it as lines of `key: value`."
        case "list_type":
            return "Write it as a list, with `- ` before each entry."
        case _:
            return f"{problem['msg']}."
