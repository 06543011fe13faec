"""Calls a reward function in the way that its signature asks for: verl's, TRL's, or with a `Rollout`."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from io import BytesIO
from math import isfinite
from typing import Any

from rollhouse.rollout import Rollout

# What verl's reward managers give a rollout that they could not grade.
UNGRADED = -999
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
# What verl's batch reward manager calls each argument.
VERL_BATCH_NAMES = {
    "data_source": "data_sources",
    "solution_str": "solution_strs",
    "ground_truth": "ground_truths",
    "extra_info": "extra_infos",
}


class BadResult(Exception):
    """The code returned, but with nothing that can be used."""


@dataclass(frozen=True)
class TrainerState:
    """The part of transformers' `TrainerState` that a TRL reward needs to follow a schedule."""

    global_step: int
    max_steps: int
    is_world_process_zero: bool = True
    is_local_process_zero: bool = True


def is_for_trl(function: Callable[..., Any]) -> bool:
    """Says whether a reward function is written in TRL's form."""
    return "completions" in inspect.signature(function).parameters


def prepare_call(
    function: Callable[..., Any],
    rollout: Rollout,
    options: Mapping[str, Any],
    as_messages: bool | None,
    max_steps: int = 0,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the function's arguments, and a dict into which it may log more numbers."""
    parameters = inspect.signature(function).parameters
    logged: dict[str, Any] = {}
    # A function that takes any keyword gets what its own trainer gives. Our extras must be asked for by name.
    # Datasets often have a column named `reasoning`, and a function that names it then means that one.
    extras = {"reasoning": rollout.reasoning, **rollout.columns}
    extras |= {"answer": rollout.answer, "reply": rollout.reply, "rollout": rollout}
    if is_for_trl(function):
        at_home = _as_trl(rollout, as_messages, max_steps, logged)
        offered = _batch_of_one(extras) | at_home
    elif "solution_strs" in parameters:
        at_home = {VERL_BATCH_NAMES[name]: [value] for name, value in _as_verl(rollout).items()}
        offered = _batch_of_one(extras) | at_home
    else:
        at_home = _as_verl(rollout)
        offered = extras | at_home
    takes_anything = any(p.kind is inspect.Parameter.VAR_KEYWORD for p in parameters.values())
    arguments = {**at_home, **options} if takes_anything else {}
    for name, parameter in parameters.items():
        if name in options or name in offered:
            arguments[name] = options[name] if name in options else offered[name]
        elif parameter.default is parameter.empty and parameter.kind not in VARIADIC:
            raise BadResult(
                f"nothing is named '{name}', which it takes. It can have: {', '.join([*offered, *options])}"
            )
    return arguments, logged


def is_skip(result: Any) -> bool:
    """Says whether a TRL function has declined to score its one completion."""
    return isinstance(result, list | tuple) and len(result) == 1 and result[0] is None


def read_result(result: Any) -> tuple[float, dict[str, float]]:
    """Returns the score in what a reward returned, and the other numbers that came with it."""
    if isinstance(result, list | tuple) or getattr(result, "ndim", 0) == 1:
        if len(result) != 1:
            raise BadResult(f"it returned {len(result)} values for one completion")
        result = result[0]
    extras = {}
    if isinstance(result, Mapping):
        key = next((key for key in ("score", "reward") if key in result), None)
        if key is None:
            raise BadResult(f"it returned a dict with no 'score', only {list(result)!r:.100}")
        extras = numbers_in({name: value for name, value in result.items() if name != key})
        result = result[key]
    score = _finite(result)
    if score is None or score == UNGRADED:
        raise BadResult(f"it returned {result!r:.100}")
    return score, extras


def numbers_in(values: Mapping[Any, Any]) -> dict[str, float]:
    """Returns the values that are finite numbers, by name."""
    numbers = {str(name): _finite(value) for name, value in values.items()}
    return {name: number for name, number in numbers.items() if number is not None}


def _as_verl(rollout: Rollout) -> dict[str, Any]:
    columns = rollout.columns
    own = columns["extra_info"] if isinstance(columns.get("extra_info"), dict) else {}
    # verl counts the prompt, and each turn of either side after it.
    added = {"num_turns": 1 + len(rollout.completion), "rollout_reward_scores": {}}
    return {
        "data_source": columns.get("data_source", rollout.source),
        "solution_str": _plain_text(rollout),
        "ground_truth": rollout.answer,
        "extra_info": columns | added | own,
    }


def _as_trl(rollout: Rollout, as_messages: bool | None, max_steps: int, logged: dict[str, Any]) -> dict[str, Any]:
    if as_messages is None:
        as_messages = any(isinstance(rollout.columns.get(name), list) for name in ("prompt", "messages"))
    # TRL takes turns apart only when the model has tools. Otherwise `content` is the whole turn, and its own rewards
    # look for `</think>` there.
    messages = rollout.messages if rollout.has_tools else rollout.plain_completion or rollout.completion
    columns = {"answer": rollout.answer} | {name: value for name, value in rollout.columns.items() if name != "prompt"}
    if rollout.media:
        columns = _with_images(columns, rollout.media)
    return _batch_of_one(columns) | {
        "prompts": [rollout.prompt if as_messages else rollout.prompt[-1]["content"]],
        "completions": [messages if as_messages else _plain_text(rollout)],
        "completion_ids": [rollout.completion_ids],
        "trainer_state": TrainerState(rollout.step, max_steps),
        "log_metric": logged.__setitem__,
        "log_extra": lambda name, values: logged.update({name: values[0]}),
    }


def _with_images(cell: Any, files: Mapping[str, bytes]) -> Any:
    """Returns a cell as the `datasets` library gives it to TRL, with a PIL image in place of each image's mark."""
    if isinstance(cell, list):
        return [_with_images(value, files) for value in cell]
    if isinstance(cell, dict):
        return {key: _with_images(value, files) for key, value in cell.items()}
    name = cell.removeprefix("<image:").removesuffix(">") if isinstance(cell, str) else ""
    if name not in files or cell != f"<image:{name}>":
        return cell
    from PIL import ExifTags, Image, ImageOps  # A reward of text need not wait for it.

    # It is decoded only if the reward looks at its pixels, or if it has to be turned upright.
    image = Image.open(BytesIO(files[name]))
    return ImageOps.exif_transpose(image) if ExifTags.Base.Orientation in image.getexif() else image


def _plain_text(rollout: Rollout) -> str:
    return "\n".join(message["content"] for message in rollout.plain_completion or rollout.completion)


def _batch_of_one(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name: [value] for name, value in values.items()}


def _finite(value: Any) -> float | None:
    if isinstance(value, str | bytes):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None
    return number if isfinite(number) else None
