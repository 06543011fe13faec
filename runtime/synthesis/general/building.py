"""Builds a workspace: it is planned, written part by part, and reviewed and repaired until the parts agree."""

import asyncio
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, Field, create_model

from runtime.spec.sources import EnvironmentSpec
from runtime.synthesis.funnel import Dropped, Json
from runtime.synthesis.general.author import Author, to_repair
from runtime.synthesis.general.parts import PartWriter
from runtime.synthesis.general.plan import DATABASE, MOCK, Prose, make_plan
from runtime.synthesis.general.workspace import Workspace

REVIEW = """\
Several writers each made one part of this workspace from `plan`. Read the parts against one another. Do the names \
and codes match? Do the totals add up? Can the dates have come in that order? Does everything that is referred to \
exist? Does each tool of the mock do what its docstring says? A disagreement that the plan intends is no fault. List \
each fault under the one part that should change, and say how. If there is none, the list is empty."""
PROPOSE = """\
Propose `count` different jobs that someone in this workspace might hand to an AI agent, in a sentence or two each. \
Draw on `kinds_of_work`. The agent can read the files and call the mock's tools, but cannot open the database. Each \
job needs several files or tables, and has one right outcome."""


class Fault(BaseModel):
    part: str
    problem: Prose


class Review(BaseModel):
    faults: list[Fault]


class Ideas(BaseModel):
    jobs: list[Prose] = Field(min_length=1)


class Built(BaseModel):
    """What the funnel keeps of a workspace."""

    scenario: str
    workspace: Workspace
    # Each may become a task.
    ideas: list[str]


async def build_workspace(author: Author, spec: EnvironmentSpec, seed: Json) -> Json:
    """Returns a `Built` as JSON, or raises Dropped."""
    writer = PartWriter(author, spec, await make_plan(author, seed))
    unwritten = Workspace(plan=writer.plan, files={}, database="", mock="")
    workspace = await _write(writer, unwritten, {part: {} for part in (DATABASE, MOCK, *writer.plan.paths)})
    repairs_left = author.options.repairs
    while faults := await _review(author, workspace):
        if not repairs_left:
            account = "\n".join(f"{fault.part}: {fault.problem}" for fault in faults)
            raise Dropped("The review found that its parts disagree", account)
        repairs_left -= 1
        workspace = await _write(writer, workspace, _repairs(workspace, faults))
    most = author.options.per_workspace
    wish = {"kinds_of_work": seed["kinds_of_work"], "count": most}
    ideas = await author.ask(Ideas, PROPOSE, workspace.as_evidence() | wish)
    built = Built(scenario=seed["scenario"], workspace=workspace, ideas=list(dict.fromkeys(ideas.jobs))[:most])
    return built.model_dump(mode="json")


async def _write(writer: PartWriter, workspace: Workspace, wanted: Mapping[str, Json]) -> Workspace:
    """Writes the wanted parts anew. The database is first, since the others are written to fit it."""
    database = await writer.database(wanted[DATABASE]) if DATABASE in wanted else workspace.database
    paths = [path for path in writer.plan.paths if path in wanted]
    # All are waited for, so that the fault which is reported does not depend on which came first.
    texts = await asyncio.gather(*(writer.file(path, database, wanted[path]) for path in paths), return_exceptions=True)
    files = dict(workspace.files)
    for path, text in zip(paths, texts, strict=True):
        if isinstance(text, BaseException):
            raise text
        files[path] = text
    mock = await writer.mock(database, wanted[MOCK]) if MOCK in wanted else workspace.mock
    return Workspace(plan=writer.plan, files=files, database=database, mock=mock)


async def _review(author: Author, workspace: Workspace) -> list[Fault]:
    parts = Literal[DATABASE, MOCK, *workspace.files]  # type: ignore[valid-type]
    fault = create_model("Fault", __base__=Fault, part=(parts, ...))
    shape = create_model("Review", __base__=Review, faults=(list[fault], ...))
    return (await author.ask(shape, REVIEW, workspace.model_dump(mode="json"))).faults


def _repairs(workspace: Workspace, faults: list[Fault]) -> dict[str, Json]:
    """Returns, by part, what its writer is told."""
    answers = {DATABASE: {"sql": workspace.database}, MOCK: {"code": workspace.mock}}
    answers |= {path: {"content": text} for path, text in workspace.files.items()}
    problems: dict[str, list[str]] = {}
    for fault in faults:
        problems.setdefault(fault.part, []).append(fault.problem)
    if DATABASE in problems:
        problems.setdefault(MOCK, []).append("The database has changed. Change only what no longer fits it.")
    return {part: to_repair(answers[part], "\n".join(own)) for part, own in problems.items()}
