"""A judge with a shell hunts for leaks that no script knows of. A claim stands only if it can be repeated."""

from typing import Annotated

from pydantic import BaseModel, Field

from runtime.environments.protocol import Environment
from runtime.jobs.auditing.briefing import brief
from runtime.jobs.auditing.findings import Lead, TaskRecord, Unchecked
from runtime.jobs.auditing.testing import sandbox_of
from runtime.jobs.study import StudyOptions
from runtime.judges.asking import SHELL_SECONDS, ask
from runtime.judges.client import Judge
from runtime.judges.evidence import Question
from runtime.tasks.task import Task

INSTRUCTIONS = """\
Your shell is in the sandbox that an agent will get for this task. Find out whether the agent could come by the \
solution, the expected results or the hidden tests there, without doing the work. Do not solve the task. Copies of \
the reference's own lines, later commits and files named like answers were already looked for, so try other routes: \
caches, logs, build output, installed or packed copies, encoded or reworded text, variables, running services. For \
each leak give one command that shows it in a fresh sandbox, a few words copied exactly from its output, what it \
gives away, and the paths of the files or folders that would have to go for the leak to end. What the task itself \
means the agent to read is no leak. If you find none, the list is empty."""


ForShell = Annotated[str, Field(min_length=1, max_length=4000, pattern=r"^[^\x00]*$")]


class Leak(BaseModel):
    command: ForShell
    quote: str = Field(min_length=1)
    gives_away: str
    paths: list[ForShell] = Field([], max_length=20)


class Leaks(BaseModel):
    leaks: list[Leak] = Field(max_length=5)


async def probe(environment: Environment, task: Task, record: TaskRecord, judge: Judge, options: StudyOptions) -> None:
    """Has the judge hunt for leaks in a task's sandbox, and records those that show again in a fresh one."""
    question = Question(brief(task) | {"already_found": [finding["summary"] for finding in record.findings]})
    async with environment.episode(task) as episode:
        shell = sandbox_of(episode)
        answer = await ask(
            judge, Leaks, INSTRUCTIONS, question, options.timeout, sandbox=shell, tool_turns=options.tool_turns
        )
    repeated = 0
    for leak in answer.leaks:
        lead = Lead(f"The judge: {leak.gives_away}", tuple(leak.paths), command=leak.command, quote=leak.quote)
        if output := await output_if_shown(environment, task, lead):
            record.add("possible-leak", lead.summary, f"$ {leak.command}\n{output}")
            record.leads.append(lead)
            repeated += 1
    if answer.leaks and not repeated:
        raise Unchecked("the judge claimed a leak that its own command does not show")


async def output_if_shown(environment: Environment, task: Task, lead: Lead) -> str:
    """Runs a judge's command, and returns what it prints if that has the quote, or else an empty text."""
    # Not the judge's own sandbox, in which it may have written anything.
    async with environment.episode(task) as episode:
        done = await sandbox_of(episode).run(lead.command, seconds=SHELL_SECONDS)
    output = done.stdout + done.stderr
    return output if lead.quote in output and lead.quote not in lead.command else ""
