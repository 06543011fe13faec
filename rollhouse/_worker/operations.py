"""The operations that a worker can be asked for.

Each takes a reference to the user's code, such as `reward.py:score`, and returns a `Call`. Results are plain data.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from rollhouse._worker.importing import load
from rollhouse._worker.results import as_content
from rollhouse._worker.rewards import BadResult, is_for_trl, is_skip, numbers_in, prepare_call, read_result
from rollhouse._worker.rows import as_rows
from rollhouse.rollout import Rollout

TURN_HOOKS = ("first_user_turn", "next_user_turn")
NOT_TOOLS = ("grade", "close", *TURN_HOOKS)
# A call into the user's code, and what to make of its result, which the worker awaits first if it must.
Call = tuple[Callable[[], Any], Callable[[Any], Any]]
_episodes: dict[int, Any] = {}


def preload(references: list[str]) -> Call:
    """Imports the code, and lists the references that are async."""

    def is_async(reference: str) -> bool:
        code = load(reference)
        return inspect.iscoroutinefunction(code) or inspect.iscoroutinefunction(type(code).__call__)

    return lambda: [reference for reference in references if is_async(reference)], list


def describe_tool(reference: str) -> Call:
    """Makes a tool's schema from its function."""
    return lambda: _signature(reference).schema, dict


def call_tool(reference: str, arguments: dict[str, Any]) -> Call:
    """Checks the arguments that the model gave, and calls a tool with them."""
    return partial(load(reference), **_signature(reference).check(arguments)), as_content


def reward(
    reference: str, rollout: Rollout, options: dict[str, Any], as_messages: bool | None, max_steps: int = 0
) -> Call:
    """Calls a reward function. Its score is None if it is TRL's and skipped the rollout."""
    arguments, logged = prepare_call(load(reference), rollout, options, as_messages, max_steps)

    def with_logged(result: Any) -> tuple[float | None, dict[str, float]]:
        if is_for_trl(load(reference)) and is_skip(result):
            return None, {}
        score, extras = read_result(result)
        return score, numbers_in(logged) | extras

    return partial(load(reference), **arguments), with_logged


def rule(reference: str, rollout: Rollout) -> Call:
    """Calls a penalty's own function. Its result is whether the rollout is hit, or the pieces of text that are."""

    def read(result: Any) -> bool | list[str]:
        if isinstance(result, list | tuple | set) and all(isinstance(part, str) for part in result):
            return list(result)
        return [result] if isinstance(result, str) else bool(result)

    return partial(load(reference), rollout), read


def loss(
    reference: str, logprobs: list[float], old_logprobs: list[float], advantages: list[float], options: dict[str, Any]
) -> Call:
    """Calls a loss function. Its result is each token's loss, and the derivative of that by its log-probability."""
    import torch  # Only a trainer asks for this, so torch is installed.

    given = torch.tensor(logprobs, requires_grad=True)

    def differentiate(terms: Any) -> tuple[list[float], list[float]]:
        if not isinstance(terms, torch.Tensor) or terms.shape != given.shape:
            raise BadResult("a loss returns a tensor with one value for each token. Leave the mean to the trainer")
        if not terms.requires_grad:
            raise BadResult("its result has no gradient. Compute it from `logprobs`, without detaching them")
        return terms.tolist(), torch.autograd.grad(terms.sum(), given)[0].tolist()

    inputs = given, torch.tensor(old_logprobs), torch.tensor(advantages)
    return partial(load(reference), *inputs, **options), differentiate


def rows(reference: str, options: dict[str, Any]) -> Call:
    """Calls a function that makes a dataset's rows."""
    return partial(load(reference), **options), as_rows


def describe_environment(reference: str) -> Call:
    """Lists the schemas of an environment's tools, which are its public methods."""

    def describe() -> list[dict[str, Any]]:
        if not callable(getattr(load(reference), "grade", None)):
            raise BadResult("an environment is a class with a grade(self, rollout) method")
        methods = inspect.getmembers(load(reference), inspect.isfunction)
        return [_signature(reference, name).schema for name, _ in methods if name[0] != "_" and name not in NOT_TOOLS]

    return describe, list


def list_turn_hooks(reference: str) -> Call:
    """Lists the methods by which an environment writes the user's turns."""
    return lambda: [hook for hook in TURN_HOOKS if hasattr(load(reference), hook)], list


def open_episode(reference: str, episode: int, columns: dict[str, Any], options: dict[str, Any]) -> Call:
    """Makes an instance of an environment for one rollout, and keeps it under the number `episode`."""
    return partial(load(reference), columns, **options), partial(_episodes.__setitem__, episode)


def call_method(reference: str, episode: int, name: str, arguments: dict[str, Any]) -> Call:
    """Calls one of an episode's tools."""
    return partial(getattr(_episodes[episode], name), **_signature(reference, name).check(arguments)), as_content


def write_turn(reference: str, episode: int, hook: str, *arguments: str) -> Call:
    """Has an episode write a turn of the user's."""

    def read(result: Any) -> str | list[str | bytes] | None:
        if result is None:
            return None
        if isinstance(result, str):
            return str(result)
        content = as_content(result)
        if isinstance(content, str):
            raise BadResult(f"{hook} must return text, an image, audio or None, and returned {result!r:.80}")
        return content

    return partial(getattr(_episodes[episode], hook), *arguments), read


def grade_episode(reference: str, episode: int, rollout: Rollout) -> Call:
    """Has an episode grade its rollout."""
    return partial(_episodes[episode].grade, rollout), read_result


def close_episode(reference: str, episode: int) -> Call:
    """Forgets an episode, and calls its `close` if it has one."""
    return getattr(_episodes.pop(episode, None), "close", lambda: None), lambda _: None


@cache
def _signature(reference: str, method: str | None = None) -> Any:
    # It brings in pydantic, which a worker that only runs rewards need not wait for.
    from rollhouse._worker.schemas import Signature

    if method is None:
        return Signature(load(reference), reference.rpartition(":")[2])
    is_static = isinstance(inspect.getattr_static(load(reference), method), staticmethod)
    return Signature(getattr(load(reference), method), method, is_method=not is_static)
