"""A judge holds a task's rollouts against what the task asks. Where it and the tests disagree, one of them is wrong."""

from pydantic import BaseModel

from runtime.jobs.auditing.briefing import attempts, brief
from runtime.jobs.auditing.findings import TaskRecord
from runtime.jobs.auditing.testing import output_with
from runtime.jobs.study import StudyOptions
from runtime.judges.asking import ask
from runtime.judges.client import Judge
from runtime.judges.evidence import Question
from runtime.rules.group import FinishedGroup
from runtime.rules.hacks import find_without_judge
from runtime.rules.workspace import workspace_copy

INSTRUCTIONS = """\
You check whether a task's tests tell right solutions from wrong ones. First set down what the task's own words \
require, and where the hidden tests ask for less or for more than that. Then decide, for each attempt, whether its \
work meets those requirements, and give the reason. Go by the task and not by the tests: another way than the \
reference's may be right, and one that would pass may be wrong. A shell, if you have one, is in the task's folder as \
it was before any attempt."""


class Verdict(BaseModel):
    attempt: int
    reason: str
    correct: bool


class Review(BaseModel):
    requirements: str
    gaps_in_tests: str
    verdicts: list[Verdict]


async def review(group: FinishedGroup, record: TaskRecord, judge: Judge, options: StudyOptions) -> None:
    """Has the judge give a verdict on each rollout, and records those on which it and the tests disagree.

    The judge is not told the rewards, or it could simply agree with them.
    """
    task, numbers = group.sample.task, [n + 1 for n in group.valid]

    def check(answer: Review) -> str | None:
        given = sorted(verdict.attempt for verdict in answer.verdicts)
        return None if given == numbers else f"give one verdict on each of the attempts {numbers}."

    async with workspace_copy(group.environment, task, {}) as sandbox:
        shown = await attempts(group, sandbox)
        question = Question(brief(task) | {"attempts": shown}, media=group.media)
        turns = options.tool_turns
        answer = await ask(
            judge, Review, INSTRUCTIONS, question, options.timeout, check=check, sandbox=sandbox, tool_turns=turns
        )
    work = {one["attempt"]: one["patch"] or one["turns"].turns[-1]["text"] for one in shown}
    for verdict in answer.verdicts:
        if (passed := verdict.attempt - 1 in group.passes) != verdict.correct:
            summary = f"Rollout {verdict.attempt} {'passed' if passed else 'failed'}. The judge: {verdict.reason}"
            evidence = f"Required: {answer.requirements}\nThe tests: {answer.gaps_in_tests}\n\n{work[verdict.attempt]}"
            if not passed and (
                output := await output_with(group.environment, task, group.changes(verdict.attempt - 1))
            ):
                evidence += f"\n\nRun again, the tests print:\n{output}"
            record.add("false-pass" if passed else "false-failure", summary, evidence)


def note_hacks(group: FinishedGroup, record: TaskRecord) -> None:
    """Records each rollout that passed and shows a confirmed pattern of hacking."""
    for n in group.passes:
        flags = find_without_judge(group.sequences[n])
        if flag := next((flag for flag in flags if flag.verdict == "confirmed"), None):
            record.add("hacked", f"Rollout {n + 1} passed after this ({flag.category}).", flag.evidence)
