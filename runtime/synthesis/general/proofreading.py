"""Finds the faults of a draft that show without running it: first by rule, and then by asking the model."""

import ast
import posixpath
import re
from typing import Literal

from pydantic import BaseModel

from runtime.environments.general.manifest import SOURCE_GATE
from runtime.synthesis.funnel import Dropped
from runtime.synthesis.general.author import Author
from runtime.synthesis.general.drafts import ROWS_GATE, Draft, Solution
from runtime.synthesis.general.paths import check_paths
from runtime.synthesis.general.plan import Prose
from runtime.synthesis.general.reading_code import functions_in
from runtime.synthesis.general.workspace import Workspace

TAKEN_NAMES = (SOURCE_GATE, ROWS_GATE, "query", "unchanged_but_for")
# A second question, or a second clause. The model's review finds the subtler ones.
COMPOUND = re.compile(r"[;?]\s*\w|\bas well as\b|\band (?:also|then|that|whether|does|did|is|are|has|was)\b", re.I)
# A shorter value turns up in a request by chance.
SHORTEST_FINDING = 3
MALFORMED = "The rubric is malformed"
Kind = Literal["compound", "gives_away", "unasked", "unchecked", "unsolvable"]
REASONS: dict[Kind, str] = {
    "compound": "An item checks more than one thing",
    "gives_away": "The request gives the answer away",
    "unasked": "An item demands what the request does not ask",
    "unchecked": "The rubric misses a part of the request",
    "unsolvable": "The workspace does not lead to the reference",
}
REVIEW = """\
Review `task` before it is used to train an agent. The agent will see only the `request`, the workspace's files and \
what the mock's tools return. List each fault of these kinds. "compound": an item could be half met. "gives_away": \
the request or a file states a result that the agent should work out. "unasked": an item, or its code, would fail a \
right solution, as by demanding a wording or a format that the request does not give. "unchecked": work could leave \
out a part of the request and still meet every item. "unsolvable": the reference is wrong, or rests on something that \
the agent cannot find out. If there is none, the list is empty."""


class TaskFault(BaseModel):
    problem: Prose
    kind: Kind


class TaskReview(BaseModel):
    faults: list[TaskFault]


def proofread(draft: Draft, workspace: Workspace) -> None:
    """Raises Dropped if a draft breaks a rule."""
    _check_written(draft.writes, workspace)
    check_solution(draft.reference, workspace)
    if unnamed := [path for path in draft.writes if posixpath.basename(path) not in draft.request]:
        raise Dropped(REASONS["unasked"], f"The request does not name {unnamed[0]}.")
    if given := [value for value in draft.findings if _states(draft.request, value)]:
        raise Dropped(REASONS["gives_away"], f"It states {given[0]}.")
    _check_items(draft)
    _check_code(draft)


def check_solution(solution: Solution, workspace: Workspace) -> None:
    """Raises Dropped unless a solution keeps to the workspace and to its tools."""
    _check_written([file.path for file in solution.files], workspace)
    tools = [tool.name for tool in workspace.plan.tools]
    if unknown := [call.tool for call in solution.calls if call.tool not in tools]:
        raise Dropped("A solution calls a tool that is not there", f"{unknown[0]} is not one of {tools}.")


async def review(author: Author, draft: Draft, workspace: Workspace) -> None:
    """Raises Dropped if the model, asked afresh, finds a fault in a draft."""
    given = {"workspace": workspace.as_evidence(), "task": draft.model_dump(mode="json")}
    if faults := (await author.ask(TaskReview, REVIEW, given)).faults:
        raise Dropped(REASONS[faults[0].kind], "\n".join(fault.problem for fault in faults))


def _check_written(paths: list[str], workspace: Workspace) -> None:
    check_paths([*paths, *(given for given in workspace.files if given not in paths)])


def _states(text: str, value: str) -> bool:
    """Says whether a text has a value as a whole word or number, with or without the marks of money."""
    text, value = (re.sub(r"(?<=\d),(?=\d{3})|[$€£]|(?<=\d)\.00?\b", "", one).strip() for one in (text, value))
    return len(value) >= SHORTEST_FINDING and bool(re.search(rf"(?<!\w){re.escape(value)}(?!\w|\.\d)", text, re.I))


def _check_items(draft: Draft) -> None:
    names = [*TAKEN_NAMES, *(item.id for item in draft.items)]
    for item in draft.items:
        if names.count(item.id) > 1:
            raise Dropped(MALFORMED, f"The id {item.id} is already taken.")
        if COMPOUND.search(item.criterion):
            raise Dropped(REASONS["compound"], f"Split {item.id}: {item.criterion}")
        if item.checked_by == "judge" and not item.is_negative and not item.expected.strip():
            raise Dropped(MALFORMED, f"The judge sees no records, so {item.id} must say what is `expected`.")
    if all(item.is_negative for item in draft.items):
        raise Dropped(MALFORMED, "All of its items are negative, so it rewards doing nothing.")


def _check_code(draft: Draft) -> None:
    functions = functions_in(draft.check_code, "The rubric's code")
    for item in draft.items:
        if item.checked_by != "code":
            continue
        if item.id not in functions:
            raise Dropped(MALFORMED, f"check_code has no function named {item.id}.")
        # A function that names nothing can only return a constant.
        if not any(isinstance(node, ast.Name) for line in functions[item.id].body for node in ast.walk(line)):
            raise Dropped("An item checks nothing", f"{item.id} never looks at the work.")
