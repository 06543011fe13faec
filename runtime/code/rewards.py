"""Calls a reward function in the way that its signature asks for: verl's, TRL's, or with a `Rollout`."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from math import isfinite
from typing import Any

from runtime.rollout.transcript import Rollout

# What verl's reward managers give a rollout that they could not grade.
UNGRADED = -999
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class BadResult(Exception):
    """The code returned, but with nothing that can be used."""


def prepare_call(
    function: Callable[..., Any], rollout: Rollout, options: Mapping[str, Any], as_messages: bool | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its arguments, and a dict into which it may log more numbers."""
    parameters = inspect.signature(function).parameters
    logged: dict[str, Any] = {}
    if "completions" in parameters:
        offered = for_anyone = _as_trl(rollout, as_messages, logged)
    else:
        for_anyone = _as_verl(rollout)
        offered = {
            **rollout.columns,
            "answer": rollout.answer,
            "reply": rollout.reply,
            "rollout": rollout,
            **for_anyone,
        }
    takes_anything = any(p.kind is inspect.Parameter.VAR_KEYWORD for p in parameters.values())
    arguments = {**for_anyone, **options} if takes_anything else {}
    for name, parameter in parameters.items():
        if name in options or name in offered:
            arguments[name] = options[name] if name in options else offered[name]
        elif parameter.default is parameter.empty and parameter.kind not in VARIADIC:
            raise BadResult(
                f"nothing is named '{name}', which it takes. It can have: {', '.join([*offered, *options])}"
            )
    return arguments, logged


def read_result(result: Any) -> tuple[float, dict[str, float]]:
    """The score, and the other numbers that came with it."""
    if isinstance(result, list | tuple) or getattr(result, "ndim", 0) == 1:
        if len(result) != 1:
            raise BadResult(f"it returned {len(result)} values for one completion")
        result = result[0]
    extras = {}
    if isinstance(result, Mapping):
        if (key := next((key for key in ("score", "reward") if key in result), None)) is None:
            raise BadResult(f"it returned a dict with no 'score', only {list(result)!r:.100}")
        extras = numbers_in({name: value for name, value in result.items() if name != key})
        result = result[key]
    if (score := _finite(result)) is None or score == UNGRADED:
        raise BadResult(f"it returned {result!r:.100}")
    return score, extras


def numbers_in(values: Mapping[Any, Any]) -> dict[str, float]:
    return {str(name): number for name, value in values.items() if (number := _finite(value)) is not None}


def _as_verl(rollout: Rollout) -> dict[str, Any]:
    columns = rollout.columns
    own = columns["extra_info"] if isinstance(columns.get("extra_info"), dict) else {}
    return {
        "data_source": columns.get("data_source", rollout.source),
        "solution_str": rollout.text,
        "ground_truth": rollout.answer,
        # verl counts the prompt, and each turn of either side after it.
        "extra_info": {**columns, "num_turns": 1 + len(rollout.completion), **own},
    }


def _as_trl(rollout: Rollout, as_messages: bool | None, logged: dict[str, Any]) -> dict[str, Any]:
    """A batch of one."""
    if as_messages is None:
        as_messages = any(isinstance(rollout.columns.get(name), list) for name in ("prompt", "messages"))
    columns = {"answer": rollout.answer} | {name: value for name, value in rollout.columns.items() if name != "prompt"}
    return {name: [value] for name, value in columns.items()} | {
        "prompts": [rollout.prompt if as_messages else rollout.prompt[-1]["content"]],
        "completions": [rollout.completion if as_messages else rollout.text],
        "completion_ids": [rollout.completion_ids],
        "trainer_state": None,
        "log_metric": logged.__setitem__,
        "log_extra": lambda name, values: logged.update({name: values[0]}),
    }


def _finite(value: Any) -> float | None:
    with suppress(TypeError, ValueError, RuntimeError, OverflowError):
        if not isinstance(value, str | bytes) and isfinite(number := float(value)):
            return number
    return None
