"""The fields of a source. One list each stands for where its tasks come from, its grading, and its harnesses."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from dash import dcc
from dash.development.base_component import Component

from apps.harnesses.expansion import LISTS
from apps.harnesses.selectors import visible_harnesses
from frontend.harness_picker import shortened
from frontend.run_form.fields import Field, Offer, Values, fields_of, value_at
from runtime import plugins
from runtime.spec.fields import Setting, settings_of
from runtime.spec.sources import DataSpec, SourceSpec

FILE = "file"
FROM_ENVIRONMENT = "environment"
FUNCTION = "function"
JUDGE = "judge"
MATCHES = ("numeric", "exact", "math-verify")
GRADINGS = {
    "numeric": "The number matches the answer",
    "exact": "The text matches the answer",
    "math-verify": "The formula equals the answer",
    FUNCTION: "My own reward function",
    JUDGE: "A judge model scores it",
    "unit-tests": "The code passes its unit tests",
    "code": "A repository's tests pass",
    "terminal": "A terminal task's tests pass",
    "general": "The checks of an office task",
    "visual": "A web page looks right",
    "cyber": "The input crashes the program",
    "music": "A tune is scored",
    "openenv": "An OpenEnv environment",
    "verifiers": "A verifiers environment",
    "lab": "The lab's trails of files",
    "none": "Not graded: SFT or distillation",
}
# The settings that these lists stand for. They have no field of their own.
LISTED = (
    "data.dataset", "data.version", "data.builtin", "data.from_environment",
    "environment.kind", "environment.match", "harness.origin", *LISTS,
)  # fmt: skip
HARNESS_HELP = {
    "arms": "Agents from the library. Of several, a hash of the step and the task puts each group on one.",
    "held_out_arms": "Never trained on. Each evaluation also scores the tasks on these.",
}


@dataclass(frozen=True)
class SourceField(Field):
    """A list that stands for several settings of one source."""

    index: int

    def is_set(self, values: Values) -> bool:
        return False


class TasksField(SourceField):
    """Chooses among uploaded datasets, built-in tasks, a file or a function, and the environment's own."""

    def entry(self, values: Values, offer: Offer) -> str | None:
        data = values["sources"][self.index].get("data")
        if data is None:
            return None
        if "dataset" in data:
            versions = (one.version for one in offer.datasets if one.name == data["dataset"])
            return dataset_entry(data["dataset"], data.get("version") or next(versions, None))
        if "builtin" in data:
            return f"builtin:{data['builtin']}"
        return FROM_ENVIRONMENT if data.get("from_environment") else FILE

    def write(self, values: Values, entry: str | None) -> None:
        source = values["sources"][self.index]
        old = source.get("data", {})
        kept = {key: old[key] for key in ("template", "held_out") if key in old}
        match (entry or "").split(":", 2):
            case ["dataset", version, name]:
                kept.pop("held_out", None)  # It has its own split.
                source["data"] = {"dataset": name, "version": version or None} | kept
            case ["builtin", name]:
                source["data"] = {"builtin": name} | kept
            case ["environment"]:
                source["data"] = {"from_environment": True} | kept
            case _:
                source["data"] = kept

    def control(self, entry: str | None, offer: Offer) -> Component:
        labels = {dataset_entry(d.name, d.version): f"{d} ({d.train_tasks:,} tasks)" for d in offer.datasets}
        builtins = next(setting.choices for setting in settings_of(DataSpec) if setting.key == "builtin")
        labels |= {f"builtin:{name}": f"{name} (built in)" for name in builtins}
        labels[FILE] = "A file or a function on the server"
        labels[FROM_ENVIRONMENT] = "The environment's own (OpenEnv or verifiers)"
        if entry and entry not in labels:
            labels[entry] = entry.split(":", 2)[-1]
        return _dropdown(self.id, labels, entry, placeholder="Choose the tasks", clearable=False)


class GradingField(SourceField):
    """Chooses among the ways of matching an answer, reward functions, and the environments."""

    def entry(self, values: Values, offer: Offer) -> str:
        environment = values["sources"][self.index].get("environment", {})
        if environment.get("reward"):
            return FUNCTION
        kind = environment.get("kind", "answer")
        return environment.get("match", "numeric") if kind == "answer" else kind

    def write(self, values: Values, entry: str | None) -> None:
        source = values["sources"][self.index]
        old = source.get("environment", {})
        # The others were meant for the grader before.
        environment = {key: old[key] for key in ("folder", "sandbox") if key in old}
        if entry in MATCHES:
            environment |= {key: old[key] for key in ("pattern", "tolerance") if key in old} | {"match": entry}
        elif entry not in (FUNCTION, None):
            environment["kind"] = entry
        source["environment"] = environment

    def control(self, entry: str | None, offer: Offer) -> Component:
        labels = GRADINGS | {kind: kind for kind in plugins.ENVIRONMENTS.paths if kind not in (*GRADINGS, "answer")}
        labels |= {choice.value: choice.label for choice in offer.code if choice.kind == "class"}
        if entry and entry not in labels:
            labels[entry] = entry
        return _dropdown(self.id, labels, entry, placeholder="Choose how replies are graded", clearable=False)


class HarnessesField(SourceField):
    """Picks harnesses from the library. One that is not there travels as JSON."""

    @property
    def is_wide(self) -> bool:
        return True

    def is_set(self, values: Values) -> bool:
        return bool(values["sources"][self.index].get(self.setting.key))

    def entry(self, values: Values, offer: Offer) -> list[str]:
        source = shortened(offer.user, values["sources"][self.index])
        is_one_from_library = self.setting.key == "arms" and isinstance(source.get("harness"), str)
        return [*map(json.dumps, [source["harness"]] if is_one_from_library else source.get(self.setting.key, []))]

    def write(self, values: Values, entry: list[str] | None) -> None:
        source = values["sources"][self.index]
        picked = [*map(json.loads, entry or [])]
        source[self.setting.key] = picked
        if self.setting.key == "arms":
            source["harness"] = picked.pop() if len(picked) == 1 else {}

    def control(self, entry: list[str] | None, offer: Offer) -> Component:
        library = [json.dumps(harness.reference) for harness in visible_harnesses(offer.user)]
        labels = {text: _harness_label(json.loads(text)) for text in (*(entry or []), *library)}
        return _dropdown(self.id, labels, entry or [], multi=True, placeholder="None")


@cache
def lists_of(index: int) -> tuple[TasksField, GradingField, HarnessesField, HarnessesField]:
    """Returns a source's lists: its tasks, its grading, its harnesses, and those that are held out."""
    prefix = f"sources.{index}."
    harnesses = (
        HarnessesField(f"{prefix}picked.{key}", own_setting(key, title, HARNESS_HELP[key]), "Harness", index)
        for key, title in (("arms", "Harnesses"), ("held_out_arms", "Held-out harnesses"))
    )
    tasks = own_setting("tasks", "Tasks", "An uploaded dataset, built-in tasks, or a file or a function on the server.")
    grading = own_setting("grading", "Grading", "The environment, the reward, or how the answer is matched.")
    return (
        TasksField(f"{prefix}tasks", tasks, "Data", index),
        GradingField(f"{prefix}grading", grading, "Grading", index),
        next(harnesses),
        next(harnesses),
    )


def settings_of_source(index: int, values: Values, tasks: str | None, grading: str | None) -> list[Field]:
    """Returns the fields of a source's other settings, without those that its lists leave no use for."""
    prefix = f"sources.{index}."
    origin = (tasks or "").partition(":")[0]
    has_arms = bool(value_at(values, f"{prefix}arms", None))

    def has_use(name: str) -> bool:
        if name.startswith("data."):
            return origin == FILE or name == "data.template" or (name == "data.held_out" and origin != "dataset")
        if name in ("environment.reward", "environment.reward_weights"):
            return grading == FUNCTION
        return not (has_arms and name.startswith("harness."))

    named = ((field.path.removeprefix(prefix), field) for field in _all_of_source(index))
    return [field for name, field in named if name not in LISTED and has_use(name)]


def follow_ups(index: int, tasks: str | None, grading: str | None) -> list[str]:
    """Returns the paths of the fields that a source's answers call for."""
    names = ["data.path", "data.function"] if tasks == FILE else []
    names += {FUNCTION: ["environment.reward"], JUDGE: ["environment.judge", "environment.rubric"]}.get(
        grading or "", []
    )
    return [f"sources.{index}.{name}" for name in names]


def dataset_entry(name: str, version: int | None) -> str:
    """Returns what the list of tasks holds for a dataset."""
    return f"dataset:{version or ''}:{name}"


def name_of_tasks(data: Mapping[str, Any]) -> str:
    """Returns the name of the dataset, built-in set, file or function that a source's tasks come from."""
    if data.get("from_environment"):
        return "the environment's own"
    return next((str(data[key]) for key in ("dataset", "builtin", "path", "function") if data.get(key)), "no tasks")


def own_setting(key: str, title: str, help: str) -> Setting:
    """Describes a field that is no setting of the spec."""
    return Setting(key, title, "text", help, default=None, required=False, nullable=False, choices=(), bounds=())


@cache
def _all_of_source(index: int) -> Sequence[Field]:
    return list(fields_of(SourceSpec, f"sources.{index}.", "Source"))


def _dropdown(id: dict[str, str], labels: Mapping[str, str], entry: Any, **options: Any) -> Component:
    listed: Any = [{"value": value, "label": label} for value, label in labels.items()]
    return dcc.Dropdown(listed, entry, id=id, **options)


def _harness_label(harness: Any) -> str:
    return harness if isinstance(harness, str) else f"{harness.get('name', 'default')} (custom)"
