"""The plan of a workspace, which the writers of all of its parts follow."""

from datetime import date
from typing import Annotated

from pydantic import BaseModel, Field

from runtime.harness.tools.shell import Bash
from runtime.synthesis.funnel import Dropped, Json
from runtime.synthesis.general.author import Author
from runtime.synthesis.general.paths import check_paths

# The names of the two parts that are not files.
DATABASE = "database"
MOCK = "mock"
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,59}$")]
Prose = Annotated[str, Field(min_length=1, max_length=4000, pattern=r"^[^\x00]*$")]
PLAN = f"""\
Plan a small, believable place of work in which an AI agent will be given jobs to do. Start from `scenario`, and use \
`region`, `year` and `complication` where they fit it. It must allow the `kinds_of_work`. Invent every name.

The agent will have a folder of text files, and one piece of business software that it can use only through tools. \
The software keeps its records in an SQLite database. Plan 3 to 8 files, 2 to 6 tables, and tools that read every \
table and make the changes that a clerk would make. Spread the information out, so that a job takes several files \
and tables together. No file may hold a job's finished result.

Other writers will each write one part, so settle in `facts` whatever two parts must agree on. A fact's `value` is a \
short name, code or date that is to be written in just that way in each of its `parts`. A part is a file's path, or \
the word "{DATABASE}"."""


class PlannedFile(BaseModel):
    path: str = Field(description="relative, such as notes/may.txt")
    holds: Prose


class Named(BaseModel):
    name: Identifier
    purpose: Prose


class Fact(BaseModel):
    statement: Prose
    value: str = Field(min_length=1, max_length=200, coerce_numbers_to_str=True)
    parts: list[str] = Field(min_length=1)


class Plan(BaseModel):
    """What a workspace is to hold."""

    title: Prose
    situation: Prose
    today: date = Field(description="the date in the workspace, as YYYY-MM-DD")
    files: list[PlannedFile] = Field(min_length=1, max_length=12)
    software: Named
    tables: list[Named] = Field(min_length=1, max_length=12)
    tools: list[Named] = Field(min_length=1, max_length=20)
    facts: list[Fact] = Field(min_length=1, max_length=40)

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]

    def missing_from(self, part: str, text: str) -> list[str]:
        """Describes each fact that a part should state, and does not."""
        # SQL writes an apostrophe twice.
        plain = text.replace("''", "'").casefold()
        return [
            f"{part} lacks '{fact.value}' ({fact.statement})"
            for fact in self.facts
            if part in fact.parts and fact.value.casefold() not in plain
        ]


async def make_plan(author: Author, seed: Json) -> Plan:
    """Has the model plan a workspace. Raises Dropped if the plan cannot be carried out."""
    return await author.write(Plan, PLAN, seed, _accept)


async def _accept(plan: Plan) -> Plan:
    check_paths([*plan.paths, DATABASE, MOCK])
    if Bash.schema.name in (tool.name for tool in plan.tools):
        raise Dropped("The plan contradicts itself", f"The agent already has a tool named {Bash.schema.name}.")
    for fact in plan.facts:
        if unknown := [part for part in fact.parts if part not in (*plan.paths, DATABASE)]:
            raise Dropped("The plan contradicts itself", f"A fact is placed in {unknown[0]}, which is not planned.")
    if not any(DATABASE in fact.parts and len(set(fact.parts)) > 1 for fact in plan.facts):
        raise Dropped("Nothing ties the files to the database", "Some fact must be in a file and in the database.")
    return plan
