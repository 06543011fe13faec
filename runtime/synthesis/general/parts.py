"""Writes each part of a workspace from its plan: the database, a file, and the mock. Each is tried as it comes."""

import csv
import io
import json
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from runtime.environments.general.folder import TaskFolder
from runtime.environments.general.manifest import SIDECAR_CWD
from runtime.environments.general.sidecar import ending, set_up
from runtime.environments.shared import scratch_folder
from runtime.errors import ToolError
from runtime.harness.protocol import Tool
from runtime.sandbox.opening import open_sandbox
from runtime.sandbox.protocol import SandboxError
from runtime.spec.sources import EnvironmentSpec
from runtime.synthesis.funnel import Dropped, Json
from runtime.synthesis.general.author import Author
from runtime.synthesis.general.plan import DATABASE, Plan
from runtime.synthesis.general.reading_code import CODE_RULES, depends_on_clock, functions_in
from runtime.synthesis.general.workspace import INSIDE, Workspace
from runtime.tasks.chats import parsed
from runtime.tasks.task import Task
from runtime.usercode.pool import CodeError

Content = Annotated[str, Field(min_length=1, max_length=30_000, pattern=r"^[^\x00]*$")]
WRITE_DATABASE = """\
Write the SQLite script that creates and fills the tables in `plan`, with their primary and foreign keys. Give the \
main tables 10 to 40 rows, with the variety and the odd cases of real records. Each of the plan's `facts` that lists \
"database" must have its `value` in a row, written in just that way. No column may take its default from the clock."""
WRITE_FILE = """\
Write the file at `path`, as the people in `plan` would have written it. It must agree with the plan and with \
`database`. Each of the plan's `facts` that lists this file must have its `value` in it, written in just that way. \
Give the whole text, with no placeholder and no code fence, and say nothing of the plan."""
WRITE_MOCK = f"""\
Write a Python module that imitates the software in `plan`, on the SQLite database that `database` makes. Define one \
function for each of the plan's tools, with that name and with a docstring for its user. Start the name of any other \
function with an underscore. A tool's first parameter is `db`, an open sqlite3 connection whose rows are sqlite3.Row, \
and the others have type annotations. It returns rows or JSON values, and its changes are committed for it. It \
refuses what the real software would refuse by raising ValueError with a message. Write no server and no decorators. \
{CODE_RULES}

In `examples`, give at least one call of every tool. They are made in order on a fresh database, and all must work."""
MOCK_FAILS = "The mock does not run"


class Call(BaseModel):
    tool: str
    # Models that are used to calling tools write these as JSON text.
    arguments: Annotated[dict[str, Any], BeforeValidator(parsed)] = {}


class Script(BaseModel):
    sql: Content


class FileText(BaseModel):
    content: Content


class Mock(BaseModel):
    code: Content
    examples: list[Call] = Field(min_length=1, max_length=60)


@dataclass(frozen=True)
class PartWriter:
    """Writes the parts of one workspace. Each method raises Dropped, and takes what a review asks to have repaired."""

    author: Author
    spec: EnvironmentSpec
    plan: Plan

    async def database(self, repair: Json) -> str:
        """Returns SQL that makes the database."""
        return await self.author.write(Script, WRITE_DATABASE, self._given(repair), self._build)

    async def file(self, path: str, database: str, repair: Json) -> str:
        """Returns a file's text."""

        async def accept(answer: FileText) -> str:
            if problem := _problem_in_format(path, answer.content):
                raise Dropped("A file is not in its format", f"{path}: {problem}")
            self._check_facts(path, answer.content)
            return answer.content

        return await self.author.write(FileText, WRITE_FILE, self._given(repair, database=database, path=path), accept)

    async def mock(self, database: str, repair: Json) -> str:
        """Returns the module that stands in for the software."""

        async def accept(mock: Mock) -> str:
            self._check_tools(mock)
            await self._try_out(Workspace(plan=self.plan, files={}, database=database, mock=mock.code), mock.examples)
            return mock.code

        return await self.author.write(Mock, WRITE_MOCK, self._given(repair, database=database), accept)

    def _given(self, repair: Json, **others: str) -> Json:
        return {"plan": self.plan.model_dump(mode="json"), **others, **repair}

    def _check_facts(self, part: str, text: str) -> None:
        if missing := self.plan.missing_from(part, text):
            raise Dropped("A part does not state the plan's facts", "\n".join(missing))

    async def _build(self, script: Script) -> str:
        async with open_sandbox(self.spec) as sandbox:
            await sandbox.upload(INSIDE / "build_database.py", f"{sandbox.cwd}/build.py")
            done = await sandbox.run("python3 build.py", stdin=script.sql.encode(), seconds=self.author.options.timeout)
        if done.exit_code != 0:
            raise Dropped("The database's SQL does not run", f"It {ending(done)}. {done.stderr}")
        if len(done.stdout) > self.spec.sandbox.max_output // 5:
            raise Dropped("The database is too large", "Write fewer rows, since a reviewer must read them all.")
        built = json.loads(done.stdout)
        if built["orphans"]:
            raise Dropped("The database contradicts itself", "\n".join(built["orphans"]))
        if absent := [table.name for table in self.plan.tables if table.name not in built["rows"]]:
            raise Dropped("The database lacks a planned table", f"There is no table named {absent[0]}.")
        if depends_on_clock(built["dump"]):
            raise Dropped("The database depends on the clock or on chance", "Give each default a fixed value.")
        self._check_facts(DATABASE, built["dump"])
        return built["dump"]

    def _check_tools(self, mock: Mock) -> None:
        functions = functions_in(mock.code, "The mock")
        planned = sorted({tool.name for tool in self.plan.tools})
        if (public := sorted(name for name in functions if not name.startswith("_"))) != planned:
            raise Dropped("The mock's tools are not the planned ones", f"It has {public}, and must have {planned}.")
        if unfit := [name for name in planned if [one.arg for one in functions[name].args.args[:1]] != ["db"]]:
            raise Dropped(MOCK_FAILS, f"The first parameter of {unfit[0]} must be db.")
        if (tried := sorted({call.tool for call in mock.examples})) != planned:
            raise Dropped("The mock's examples do not match its tools", f"They call {tried}, and must call {planned}.")

    async def _try_out(self, workspace: Workspace, examples: list[Call]) -> None:
        """Starts the mock as a rollout would, and makes its example calls over MCP."""
        # The SDK takes seconds to import, and the server imports this module.
        from runtime.environments.general.servers import connect

        async with scratch_folder() as scratch, open_sandbox(self.spec, cwd=SIDECAR_CWD) as sidecar:
            workspace.write(scratch / "trial")
            (scratch / "trial/workspace").mkdir()
            spec = self.spec.model_copy(update={"folder": str(scratch)})
            folder = TaskFolder.of(spec, Task("trial", [], extra={"env_task_dir": "trial"}))
            await set_up(sidecar, folder)
            try:
                async with connect(sidecar, folder.manifest.mcp_servers, self.author.options.timeout) as tools:
                    await _make_examples({tool.schema.name: tool for tool in tools}, examples)
            except SandboxError as error:
                raise Dropped(MOCK_FAILS, str(error)) from None


async def _make_examples(tools: dict[str, Tool], examples: list[Call]) -> None:
    for call in examples:
        if call.tool not in tools or not tools[call.tool].schema.description:
            raise Dropped(MOCK_FAILS, f"{call.tool} must be a plain function with a docstring.")
        try:
            await tools[call.tool].call(call.arguments)
        except (ToolError, CodeError) as error:
            raise Dropped("A call of the mock fails", f"With {call.arguments}: {error}") from None


def _problem_in_format(path: str, text: str) -> str | None:
    suffix = PurePosixPath(path).suffix.lower()
    if not text.strip() or (text.lstrip().startswith("```") and suffix != ".md"):
        return "it is blank, or is wrapped in a code fence."
    try:
        if suffix in (".json", ".jsonl"):
            for value in [text] if suffix == ".json" else text.strip().split("\n"):
                json.loads(value)
        if suffix in (".csv", ".tsv"):
            rows = csv.reader(io.StringIO(text), delimiter="," if suffix == ".csv" else "\t")
            if len(widths := {len(row) for row in rows if row}) > 1:
                return f"its rows have {' and '.join(map(str, sorted(widths)))} fields."
    except (ValueError, RecursionError, csv.Error) as error:
        return str(error)
    return None
