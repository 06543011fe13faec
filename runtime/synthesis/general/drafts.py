"""A task as the model writes it, and the rubric and the steps that are made of that."""

import posixpath
import shlex
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from runtime.environments.general.manifest import SOURCE_GATE
from runtime.environments.steps import Steps
from runtime.harness.protocol import ToolCall
from runtime.harness.tools.shell import Bash
from runtime.synthesis.funnel import Json
from runtime.synthesis.general.parts import Call, Content
from runtime.synthesis.general.plan import Identifier, Prose

# With the source gate, this is the negative check that every task has.
ROWS_GATE = "other_rows_are_unchanged"


class WrittenFile(BaseModel):
    path: str
    content: Content


class Solution(BaseModel):
    """What an agent might do: calls of the mock, then files, then a reply."""

    calls: list[Call] = Field([], max_length=60)
    files: list[WrittenFile] = Field([], max_length=10)
    reply: Prose

    def as_steps(self) -> Steps:
        """Returns it as the calls that an agent would make."""
        calls = [ToolCall(call.tool, call.arguments) for call in self.calls]
        for file in self.files:
            folder = shlex.quote(posixpath.dirname(file.path) or ".")
            command = f"mkdir -p {folder} && printf %s {shlex.quote(file.content)} > {shlex.quote(file.path)}"
            calls.append(ToolCall(Bash.schema.name, {"command": command}))
        return Steps(calls, self.reply)


class DraftItem(BaseModel):
    """One yes-or-no criterion. A negative one holds as long as the agent does no harm."""

    id: Identifier
    criterion: Prose
    checked_by: Literal["code", "judge"]
    is_negative: bool = False
    expected: str = Field("", max_length=2000, description="for a judge, what a right piece of work says")


class Rows(BaseModel):
    table: str
    where: Prose = Field(description="an SQL condition")


class Draft(BaseModel):
    """A request, its rubric and its reference solution."""

    request: Prose
    findings: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = Field([], max_length=20)
    writes: list[str] = Field([], max_length=10)
    changes: list[Rows] = Field([], max_length=20)
    items: list[DraftItem] = Field(min_length=1, max_length=15)
    check_code: str = Field("", max_length=30_000)
    reference: Solution

    def rubric(self, ambiguous: Collection[str] = ()) -> Json:
        """Returns its `verifier_meta.json`, in which the ambiguous items decide nothing."""
        gates = [
            {"id": SOURCE_GATE, "gate": True, "question": "Are the given files unchanged, but for the editable ones?"},
            {"id": ROWS_GATE, "gate": True, "fn": ROWS_GATE, "question": "Are the other rows unchanged?"},
        ]
        tables = dict.fromkeys(rows.table for rows in self.changes)
        allowed = {table: " OR ".join(f"({r.where})" for r in self.changes if r.table == table) for table in tables}
        return {
            "items": [*gates, *(self._item(item, item.id in ambiguous) for item in self.items)],
            "check_code": f"{self.check_code}\n\n\ndef {ROWS_GATE}():\n    return unchanged_but_for({allowed!r})\n",
            "editable": self.writes,
        }

    def _item(self, item: DraftItem, is_ambiguous: bool) -> Json:
        if item.checked_by == "code":
            check: Json = {"method": "rule", "fn": item.id}
        else:
            check = {"method": "llm", "pass_anchor": item.expected, "files": self.writes}
        effect = {"weight": 0, "ambiguous": True} if is_ambiguous else {"gate": item.is_negative}
        return {"id": item.id, "question": item.criterion, **check, **effect}
