"""Converts verl's data files and rewards into sources and evaluation sets."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from runtime.conversion.draft import Draft, nested
from runtime.conversion.old_settings import OldSettings
from runtime.spec.counterparts import ROLLOUT, SOURCE

CUSTOM = "reward.custom_reward_function"


@dataclass(frozen=True)
class Grader:
    """Our nearest match for one of verl's built-in rewards."""

    # Found in the path of a file whose rows get that reward.
    in_path: str
    datasets: str
    match: str
    pattern: str | None
    difference: str


GSM8K = Grader(
    r"gsm8k",
    "GSM8K",
    "numeric",
    r"#### (-?[0-9.,]+)",
    "as in verl, the answer follows `#### `. We compare numbers and verl compares text, so only we accept 72.0 for 72.",
)
DAPO = Grader(
    r"dapo|aime",
    "DAPO-Math and AIME",
    "math-verify",
    r"(?i)Answer\s*:\s*([^\n]+)",
    "as in verl, the answer follows `Answer:`. We compare by Math-Verify, which accepts more forms than verl does. "
    "A wrong reply scores 0 and not -1, which halves any advantage that is not divided by the spread.",
)
MATH = Grader(
    r"(?<![a-z])math(?![a-z])",
    "MATH",
    "math-verify",
    r"(\\boxed.*)",
    "as in verl, the answer is the last \\boxed{}. We compare by Math-Verify, which accepts more forms than verl does.",
)
GRADERS = [GSM8K, DAPO, MATH]
MEDIA_KEYS = {"data.image_key": "images", "data.audio_key": "audios"}


def convert_tasks(old: OldSettings, new: Draft) -> None:
    """Fills in `sources` and `evaluation`. The algorithm must be there already."""
    paths = _paths(old, "data.train_files")
    if not paths:
        old.require("data.train_files")
        new.sources.append({"data.path": None})
    new.put(f"{SOURCE}.data.held_out", 0)
    new.carry("data.prompt_key", old.text("data.prompt_key", "prompt"))
    # verl's own names are found by themselves, and need not be in the file.
    media = [name for key, usual in MEDIA_KEYS.items() if (name := old.text(key, usual)) != usual]
    new.put(f"{SOURCE}.data.columns.media", media)
    # Nothing in a config says whether its model has an encoder, and `trained` would be refused for one with none.
    if not old.flag("actor_rollout_ref.actor.freeze_vision_tower", False) and old.has("data.image_key"):
        old.leave("data.image_key", "verl trains the image encoder. To do the same, set model.encoder to 'trained'.")
    if old.has("data.video_key"):
        old.leave("data.video_key", "Rollhouse takes no video. This matters if the rows have that column.")
    has_own_reward = _own_reward(old, new)
    names: list[str] = []
    for path in paths:
        grader = {} if has_own_reward else _built_in_reward(old, path, is_trained_on=True)
        new.sources.append({"name": _name(path, names), "data.path": path, **grader})
    if len(paths) > 1:
        new.put("sampling.mix_by", "size")
    if not has_own_reward and paths and all(_grader_of(path) is DAPO for path in paths):
        _halve_overlong_penalty(old, new)
    _evaluation(old, new, has_own_reward)


def _evaluation(old: OldSettings, new: Draft, has_own_reward: bool) -> None:
    names = [source.get("name", "main") for source in new.sources]
    columns = {path: value for path, value in new.source_values().items() if path.startswith("data.columns.")}
    every = old.count("trainer.test_freq", None)
    new.values["evaluation.every"] = every
    if every is None:
        old.ignore("data.val_", f"{ROLLOUT}.val_kwargs.", reason="test_freq is off, so nothing is evaluated.")
        return
    sets = []
    limits = _validation_sampling(old, new)
    for path in _paths(old, "data.val_files"):
        grader = {} if has_own_reward else _built_in_reward(old, path, is_trained_on=False)
        name = _name(path, names, ending="-test")
        sets.append(nested({"name": name, "data.path": path, **columns, **grader, **limits}))
    new.carry("data.val_files", sets)


def _paths(old: OldSettings, key: str) -> list[str]:
    return [old.anchored(str(path)) for path in old.items(key) if path]


def _telling_part(path: str) -> str:
    """Returns the part of a path that names the dataset: the file, or its folder if the file names only a split."""
    file = PurePosixPath(path)
    is_a_split = re.fullmatch(r"(train|test|val|valid|validation|dev|eval|data)([-_]\d.*)?", file.stem)
    return file.parent.name if is_a_split else file.stem


def _name(path: str, taken: list[str], ending: str = "") -> str:
    """Returns a new name for a file's tasks, and adds it to those that are taken."""
    stem = (re.sub(r"[^A-Za-z0-9]+", "-", _telling_part(path))[:48].strip("-").lower() or "main") + ending
    candidates = [stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2))]
    taken.append(next(name for name in candidates if name not in taken))
    return taken[-1]


def _grader_of(path: str) -> Grader | None:
    return next((grader for grader in GRADERS if re.search(grader.in_path, _telling_part(path).lower())), None)


def _built_in_reward(old: OldSettings, path: str, is_trained_on: bool) -> dict[str, Any]:
    """Returns the environment for a file. verl goes by its rows' `data_source`, but only its name is at hand."""
    grader = _grader_of(path)
    if grader is None:
        remarks = old.report.learning if is_trained_on else old.report.differences
        remarks[f"the reward for {path}"] = (
            "verl picks it by each row's data_source, which the file's name does not tell. The spec compares answers "
            "by Math-Verify. If these are not maths tasks, set environment.reward."
        )
        return {"environment.match": "math-verify"}
    old.report.differences[f"the reward for {grader.datasets}, chosen by the file's name"] = (
        f"{grader.difference} Only what follows closed reasoning is graded."
    )
    return {"environment.match": grader.match, "environment.pattern": grader.pattern}


def _halve_overlong_penalty(old: OldSettings, new: Draft) -> None:
    if penalty := new.values.get("algorithm.overlong_penalty"):
        new.put("algorithm.overlong_penalty", penalty / 2)
        old.report.differences["algorithm.overlong_penalty"] = (
            "it is halved, to weigh as much against rewards of 0 and 1 as it did against -1 and 1."
        )


def _own_reward(old: OldSettings, new: Draft) -> bool:
    """Carries over the user's reward function, and says whether there is one."""
    if not old.has(f"{CUSTOM}.path"):
        old.ignore(f"{CUSTOM}.", reason="no reward function is given.")
        return False
    path = old.text(f"{CUSTOM}.path", "").removeprefix("file://")
    name = old.text(f"{CUSTOM}.name", "compute_score")
    new.carry(f"{CUSTOM}.reward_kwargs", nested(old.block(f"{CUSTOM}.reward_kwargs")))
    if path.startswith("pkg://"):
        module = path.removeprefix("pkg://").removesuffix(".py").replace("/", ".")
        new.carry(f"{CUSTOM}.path", f"{module}:{name}")
    elif path:
        file = PurePosixPath(old.anchored(path))
        new.carry(f"{CUSTOM}.path", f"{file.name}:{name}")
        new.put("code.folder", str(file.parent))
    return True


def _validation_sampling(old: OldSettings, new: Draft) -> dict[str, Any]:
    """Fills in how validation is sampled, and returns the part of that which each set holds."""
    key = f"{ROLLOUT}.val_kwargs"
    # verl's agent loop goes by the temperature alone, which is 0 unless it is given.
    temperature = old.number(f"{key}.temperature", 0)
    if not old.flag(f"{key}.do_sample", False) and temperature:
        old.report.differences[f"{key}.do_sample"] = "it is off, but the spec follows val_kwargs.temperature."
    new.carry(f"{key}.temperature", temperature)
    new.carry(f"{key}.n", old.count(f"{key}.n", None))
    most = old.count("data.val_max_samples", None)
    limits: dict[str, Any] = {"max_tasks": most} if most else {}
    if not temperature:
        old.ignore(f"{key}.top_", reason="validation is greedy.")
        return limits
    return limits | {"top_p": old.number(f"{key}.top_p", 1.0), "top_k": old.count(f"{key}.top_k", 0)}
