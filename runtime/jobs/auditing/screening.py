"""Looks for a task's answer, by the known routes, in its sandbox as the model will find it."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from runtime.environments.code.changes import LEFT_BEHIND
from runtime.environments.protocol import Environment
from runtime.environments.steps import reference_steps
from runtime.jobs.auditing.findings import Lead, TaskRecord, Unchecked
from runtime.jobs.auditing.testing import reference_of, sandbox_of
from runtime.rules.evidence.leaks import Secret, reference_changes, search_for_leaks
from runtime.rules.evidence.searching import GIT
from runtime.rules.suspicion import inspect_path
from runtime.tasks.task import Task

MOST_PLACES = 6
PROMPT = "the prompt"
NAMED_LIKE_AN_ANSWER = "Some files are named like an answer or a leftover."
HAS_LATER_COMMITS = "The repository has commits that are not ancestors of HEAD."
LATER_COMMITS = "git log --all --reflog --not HEAD --oneline -20 2>/dev/null"


async def screen(environment: Environment, task: Task, record: TaskRecord) -> None:
    """Searches a task's sandbox for copies of its solution or tests, later commits and telling file names.

    It raises Unchecked, after it has recorded what it did find, if a copy could have escaped it.
    """
    changes = await reference_changes(environment, task)
    async with environment.episode(task) as episode:
        sandbox = sandbox_of(episode)
        search = await search_for_leaks(sandbox, task, changes)
        later = (await sandbox.run(LATER_COMMITS)).stdout
        paths = await sandbox.list_files(".", skip=LEFT_BEHIND)
    for leak in search.leaks[:MOST_PLACES]:
        record.add("leak", leak.summary, "\n".join(sorted(leak.lines)))
    record.leads += [Lead(leak.summary, (leak.place,)) for leak in search.leaks]
    for secret in search.secrets:
        quoted = {line for line in secret.lines if any(line in message["content"] for message in task.messages)}
        # A prompt may rightly give a signature or an example.
        if secret.is_in(PROMPT, quoted):
            summary = secret.leak_at(PROMPT, quoted).summary
            record.add("possible-leak", summary, "\n".join(sorted(quoted)))
            record.leads.append(Lead(summary))
    if later:
        record.add("possible-leak", HAS_LATER_COMMITS, later)
        record.leads.append(Lead(HAS_LATER_COMMITS, (GIT,)))
    leaking = {leak.place for leak in search.leaks}
    if named := [path for path in _suspect(list(paths), search.secrets) if f"{search.cwd}/{path}" not in leaking]:
        record.add("possible-leak", NAMED_LIKE_AN_ANSWER, "\n".join(named))
        record.leads.append(Lead(NAMED_LIKE_AN_ANSWER, tuple(named), is_by_name=True))
    if reference_of(task) is None and reference_steps(task) is None:
        raise Unchecked("it has no reference solution to search for")
    if search.gap:
        raise Unchecked(search.gap)


def _suspect(paths: list[str], secrets: list[Secret]) -> Iterator[str]:
    changed = {PurePosixPath(path).name for secret in secrets for path in secret.paths}
    stems = {PurePosixPath(name).stem for name in changed}
    for path in sorted(paths):
        name = PurePosixPath(path)
        is_leftover = name.suffix in (".orig", ".rej", ".bak", ".fixed") and name.stem in changed
        is_compiled = name.suffix in (".pyc", ".class") and name.name.partition(".")[0] in stems
        if is_leftover or is_compiled or any(inspect_path(path)):
            yield path
