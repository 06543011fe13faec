"""The last stage of a code task: the parts of the dataset audit, the cheapest first, until one finds something."""

from runtime.jobs.auditing.findings import TaskRecord
from runtime.jobs.auditing.probing import probe
from runtime.jobs.auditing.screening import NAMED_LIKE_AN_ANSWER, screen
from runtime.jobs.auditing.stability import check_stability
from runtime.jobs.auditing.strength import try_mutants
from runtime.jobs.study import StudyOptions
from runtime.judges.client import Judge
from runtime.synthesis.auditing import audited, drop_if_found
from runtime.synthesis.code.project import Project
from runtime.tasks.task import Task


async def verify(project: Project, task: Task, judge: Judge | None) -> list[str]:
    """Raises Dropped unless the audit finds the task clear. Returns remarks on the repository, for the user."""
    environment, options = project.environment, project.options
    with audited(TaskRecord(task.id)) as record:
        await screen(environment, task, record)
        remarks = _take_remarks(record)
        drop_if_found(record)
        await try_mutants(environment, task, record, options.mutants)
        drop_if_found(record)
        await check_stability(environment, task, record, options.reruns)
        drop_if_found(record)
        if judge:
            await probe(environment, task, record, judge, StudyOptions(kind="audit"))
    return remarks


def _take_remarks(record: TaskRecord) -> list[str]:
    """Takes out a finding that rests only on the names of the repository's own files, which every task would have."""
    named = [finding for finding in record.findings if finding["summary"] == NAMED_LIKE_AN_ANSWER]
    record.findings = [finding for finding in record.findings if finding not in named]
    return [
        f"Some of the repository's files are named like an answer, such as {path}. They hold no copy of a solution, "
        "so the tasks were kept, but an audit will list them."
        for finding in named
        for path in finding["evidence"].split("\n")[:1]
    ]
