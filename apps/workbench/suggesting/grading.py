"""Works out how a source's tasks are graded, and what its agent must be told."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from apps.workbench.suggesting.tasks import TaskProfile
from runtime.environments.matching.expected import expected_texts
from runtime.spec.recommended import kind_of
from runtime.tasks.examples import DOMAINS
from runtime.tasks.published.layouts import recognise_layout
from runtime.tasks.task import Task

# A column that gives a domain away.
DOMAIN_BY_COLUMN = {"test_command": "code", "tests_files": "terminal"}
# The shipped harness that has the tools which each domain's tasks need.
HARNESS_BY_KIND = {
    "code": "shell",
    "terminal": "shell",
    "general": "office",
    "visual": "web-page",
    "cyber": "crash-finder",
    "music": "composer",
}
LAB_TOOLS = ["read_file", "write_file"]
# `exact` compares the whole reply, so a model that answers in a sentence would never be rewarded.
ANSWER_ALONE = "Reply with the answer alone: no sentence, no explanation and no full stop."
BOX_THE_ANSWER = "Put your final answer in \\boxed{}."


@dataclass(frozen=True)
class GradingGuess:
    """A source's `environment`, and the reason for it."""

    environment: dict[str, Any]
    reason: str


def guess_grading(data: Mapping[str, Any], tasks: TaskProfile | None) -> GradingGuess | None:
    """Returns the grading that suits a source's tasks, or None if they do not show one."""
    builtin = str(data.get("builtin"))
    if builtin in (*DOMAINS, "leaky") or builtin.startswith("lab-"):
        domain = "terminal" if builtin == "leaky" else builtin.partition("-")[0]
        return GradingGuess({"kind": domain}, "These examples were made for it.")
    if tasks is None:
        return None
    if environment := tasks.recommended.get("environment"):
        return GradingGuess(deepcopy(environment), "The dataset was made for it.")
    if kind := kind_for_columns(tasks.columns):
        return GradingGuess({"kind": kind}, "The columns are those of such tasks.")
    if {"rubric", "rubrics"}.intersection(tasks.columns):
        return GradingGuess({"kind": "judge"}, "The tasks have rubrics.")
    match tasks.answers:
        case "numbers":
            return GradingGuess({"match": "numeric"}, "The answers are numbers.")
        case "formulas":
            return GradingGuess({"match": "math-verify"}, "The answers are numbers and formulas.")
        case "short text":
            return GradingGuess({"match": "exact"}, "The answers are short texts. Capitals and spelling count.")
        case "prose":
            return GradingGuess({"kind": "judge"}, "The answers are too long to match word for word.")
        case "missing":
            return None


def kind_for_columns(columns: Iterable[str]) -> str | None:
    """Returns the kind of environment that grades rows with these columns, if they give one away."""
    columns = list(columns)
    layout = recognise_layout(columns)
    own = next((kind for column, kind in DOMAIN_BY_COLUMN.items() if column in columns), None)
    return own or (layout.kind if layout else None)


def guess_harness(environment: Mapping[str, Any], tasks: TaskProfile | None) -> str | dict[str, Any]:
    """Returns the harness for tasks that are graded in this way. It has only the tools that the grader needs."""
    kind = environment.get("kind", "answer")
    if tasks and "harness" in tasks.recommended and kind == kind_of(tasks.recommended):
        return deepcopy(tasks.recommended["harness"])
    if kind in HARNESS_BY_KIND:
        return HARNESS_BY_KIND[kind]
    if kind == "lab":
        return {"tools": LAB_TOOLS, "max_turns": 6}
    # A row with tools of its own may need several turns, and one with a system message says how to answer.
    if kind != "answer" or environment.get("reward") or tasks is None or tasks.first.tools:
        return {}
    messages = tasks.first.messages
    if messages[0]["role"] == "system" or any("\\boxed" in str(message["content"]) for message in messages):
        return {}
    match environment.get("match"):
        case "exact":
            # A small model does not follow the instruction alone, but it does copy the form of an example.
            return {
                "system_prompt": ANSWER_ALONE,
                "example": [turn for task in tasks.examples for turn in _solved(task)],
            }
        case "math-verify":
            return {"system_prompt": BOX_THE_ANSWER}
        case _:
            return {}


def _solved(task: Task) -> list[dict[str, str]]:
    answer = expected_texts(task.answer)[0]
    return [{"role": "user", "content": task.messages[0]["content"]}, {"role": "assistant", "content": answer}]
