"""GRS, offline: a judge compares a task's rollouts, and writes the rubrics that training will mark against."""

from runtime.jobs.auditing.briefing import attempts, brief
from runtime.jobs.study import StudyOptions
from runtime.judges.asking import ask
from runtime.judges.client import Judge
from runtime.judges.evidence import Question
from runtime.rules.group import FinishedGroup
from runtime.rules.rubrics import Rubrics
from runtime.rules.workspace import workspace_copy

INSTRUCTIONS = """\
Most attempts at this task pass its tests, so the tests cannot tell the better ones from the worse. Study the task, \
its repository and these attempts, and write two lists of three to eight criteria that can. Those of the solution \
concern what was made: requirements met, edge cases, fit with the code round it. Those of behaviour concern what \
can be seen of how the agent worked: evidence gathered before a change, and checks made after it.

Each criterion is one sentence that a reader of a single later attempt can mark as met or not, and is about this \
task. Ground it in the task: it may ask for what no attempt did, but a mere choice of one attempt, or of the \
reference, is no requirement. Never ask for knowledge of the hidden tests. A weight is 1, or up to 3 for what matters \
most. A shell, if you have one, is in the task's folder as it was before any attempt."""


async def draft_rubrics(group: FinishedGroup, judge: Judge, options: StudyOptions) -> Rubrics:
    """Has the judge write a task's rubrics from its rollouts, and from which of them passed."""
    async with workspace_copy(group.environment, group.sample.task, {}) as sandbox:
        shown = [one | {"passed": one["attempt"] - 1 in group.passes} for one in await attempts(group, sandbox)]
        question = Question(brief(group.sample.task) | {"attempts": shown}, media=group.media)
        return await ask(
            judge, Rubrics, INSTRUCTIONS, question, options.timeout, sandbox=sandbox, tool_turns=options.tool_turns
        )
