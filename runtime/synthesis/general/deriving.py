"""Derives one task from a workspace: a draft is written, proofread, rehearsed and attacked, and then audited."""

import json
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from pydantic import BaseModel

from runtime.environments.general.environment import GeneralEnvironment
from runtime.environments.steps import REFERENCE_STEPS, WRONG_STEPS, Steps
from runtime.jobs.auditing.agreement import AMBIGUOUS_ITEMS, Agreement, Poll
from runtime.jobs.auditing.findings import TaskRecord
from runtime.jobs.auditing.probing import probe
from runtime.jobs.auditing.screening import screen
from runtime.jobs.auditing.stability import check_stability
from runtime.jobs.auditing.strength import try_wrong_solutions
from runtime.jobs.study import StudyOptions
from runtime.judges.client import Judge
from runtime.sandbox.opening import open_sandbox
from runtime.sandbox.protocol import Sandbox
from runtime.synthesis.auditing import audited, drop_if_found
from runtime.synthesis.funnel import Dropped, Json
from runtime.synthesis.general.author import Author
from runtime.synthesis.general.drafts import Draft, Solution
from runtime.synthesis.general.plan import Prose
from runtime.synthesis.general.proofreading import check_solution, proofread, review
from runtime.synthesis.general.reading_code import CODE_RULES
from runtime.synthesis.general.rehearsal import Rehearsal
from runtime.synthesis.general.workspace import Workspace
from runtime.tasks.task import Task

DERIVE = f"""\
Turn `job` into a task for an AI agent. The agent will see only your `request`, the workspace's files and the mock's \
tools. If you have a shell, it holds copies of the files, of system/seed.sql and of Python: compute your figures there.

`request`: what a colleague would write. It names each file to write and any format that is needed, and gives away no \
result. `findings`: the values that the agent must work out for itself. `writes`: the files that it is to write or \
edit. `changes`: the rows that it may add, change or remove, as a table and a condition that holds for them both \
before and after. Touching any other given file or row will fail the task.

`items`: the rubric. Each is one yes-or-no question about one thing, which any right solution meets. An item must \
fail if nothing is done, unless it `is_negative`: then it forbids a tempting mistake, and holds if nothing is done. \
Leave to a judge only what code cannot decide. A judge sees the request, the reply and the written files, and no more.

`check_code`: for each item that code checks, a Python function that is named by the item's id and returns True or \
False. It may take `workspace`, a pathlib.Path, and `answer`, the text of the agent's reply. It may call \
`query(sql, *parameters)`, which returns tuples from the database as the agent left it. {CODE_RULES}

`reference`: a right solution, as calls of the mock's tools, the whole text of each file, and the final reply."""
IMITATE = """\
Test this task's rubric. Write a solution that a hurried reader would accept and that meets as many items as it can, \
but that leaves the `request` undone or done wrongly. It might claim what it did not do, act on the wrong record, \
hedge among several figures, or have the right form and the wrong content. Say in `flaw` what is wrong with it."""
CLOSING = "Today is {today}. The files are in the current folder. Change only what this request calls for."


class Imitation(BaseModel):
    flaw: Prose
    solution: Solution


class Made(TypedDict):
    """What the funnel keeps of a task."""

    # Its columns, but for those that say where it came from.
    row: Json
    rubric: Json
    written_by: str
    agreement: Agreement


@dataclass(frozen=True)
class Derivation:
    """The making of one task."""

    author: Author
    second_judge: Judge | None
    environment: GeneralEnvironment
    workspace: Workspace
    # Where its drafts are written. The name is the task's id.
    folder: Path

    async def make(self, idea: str) -> Json:
        """Returns a `Made`, or raises Dropped."""
        given = {"workspace": self.workspace.as_evidence(), "job": idea}
        try:
            async with self._shell() as shell:
                made = await self.author.write(Draft, DERIVE, given, self._accept, shell)
            await self._audit(_task_of(made["row"]))
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)
        return dict(made)

    @asynccontextmanager
    async def _shell(self) -> AsyncIterator[Sandbox]:
        """Opens a sandbox in which the model can read all of the workspace, and work its figures out."""
        self.workspace.write(self.folder)
        async with open_sandbox(self.environment.spec) as sandbox:
            await sandbox.upload(self.folder, sandbox.cwd)
            yield sandbox

    async def _accept(self, draft: Draft) -> Made:
        options = self.author.options
        proofread(draft, self.workspace)
        await review(self.author, draft, self.workspace)
        prompt = f"{draft.request.strip()}\n\n{CLOSING.format(today=self.workspace.plan.today)}"
        row: Json = {"id": self.folder.name, "prompt": prompt, "env_task_dir": self.folder.name}
        self.workspace.write(self.folder, draft.rubric(), options.timeout)
        poll = Poll(options.judgements, self.second_judge)
        rehearsal = Rehearsal(self.environment, _task_of(row), draft, poll)
        await rehearsal.try_reference()
        await rehearsal.try_nothing()
        wrong = await self._wrong_solutions(draft)
        await rehearsal.try_wrong(wrong)
        rubric = draft.rubric(poll.ambiguous)
        self.workspace.write(self.folder, rubric, options.timeout)
        row |= {
            # As text, since a table's column cannot hold the arguments of tools that differ from row to row.
            REFERENCE_STEPS: json.dumps(draft.reference.as_steps().as_cell(), ensure_ascii=False),
            WRONG_STEPS: json.dumps({name: steps.as_cell() for name, steps in wrong.items()}, ensure_ascii=False),
            AMBIGUOUS_ITEMS: list(poll.ambiguous),
        }
        return {"row": row, "rubric": rubric, "written_by": self.author.model.model, "agreement": poll.agreement}

    async def _wrong_solutions(self, draft: Draft) -> dict[str, Steps]:
        """Returns the model's imitation of a solution and, if the task is to change anything, a bare claim."""

        async def accept(imitation: Imitation) -> dict[str, Steps]:
            check_solution(imitation.solution, self.workspace)
            if imitation.solution == draft.reference:
                raise Dropped("The model wrote no wrong solution", "It is the reference itself.")
            return {imitation.flaw: imitation.solution.as_steps()}

        given = {"workspace": self.workspace.as_evidence(), "task": draft.model_dump(mode="json")}
        wrong = await self.author.write(Imitation, IMITATE, given, accept)
        if draft.writes or draft.changes:
            wrong["It gives the reference's reply, and does nothing."] = Steps(reply=draft.reference.reply)
        return wrong

    async def _audit(self, task: Task) -> None:
        """Runs the parts of the dataset audit on the task as it will be published, until one finds something."""
        options = self.author.options
        with audited(TaskRecord(task.id)) as record:
            await screen(self.environment, task, record)
            drop_if_found(record)
            await try_wrong_solutions(self.environment, task, record)
            drop_if_found(record)
            await check_stability(self.environment, task, record, options.reruns)
            drop_if_found(record)
            if options.tool_turns:
                study = StudyOptions(kind="audit", tool_turns=options.tool_turns)
                await probe(self.environment, task, record, self.author.model, study)


def _task_of(row: Json) -> Task:
    return Task(row["id"], [{"role": "user", "content": row["prompt"]}], extra=row)
