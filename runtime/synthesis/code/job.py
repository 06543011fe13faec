"""The job that makes code tasks from a repository: study its tests, then take candidates from each route by turns."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from math import ceil
from pathlib import Path
from typing import cast

from runtime.jobs.context import JobContext
from runtime.jobs.kinds import JobKind
from runtime.jobs.study import judge_named
from runtime.sandbox.opening import check_sandbox
from runtime.synthesis.code.damage import DamageRoutes
from runtime.synthesis.code.grouping import groups_of
from runtime.synthesis.code.history import HistoryRoute
from runtime.synthesis.code.licences import UNKNOWN, licence_of
from runtime.synthesis.code.options import RepositoryOptions, RouteName
from runtime.synthesis.code.project import Project
from runtime.synthesis.code.python.language import Python
from runtime.synthesis.code.repository import Repository
from runtime.synthesis.code.requested import RequestRoute
from runtime.synthesis.code.snapshots import hash_of, write_archive
from runtime.synthesis.code.suite import read_suite, study_suite
from runtime.synthesis.code.workshop import Made, Workshop
from runtime.synthesis.funnel import Candidate, Funnel, Json, open_funnel
from runtime.synthesis.output import SynthesisResult, write_output
from runtime.tasks.task import SPLIT_GROUP, Task

# Lists a route's candidates afresh, in the same order each time.
Route = Callable[[], Iterator[Candidate]]
# The routes take turns, so that a job whose budget runs out has tasks of each.
MOST_IN_A_TURN = 10
# A route is given up after a turn in which it has dropped so many candidates and kept none.
MOST_TRIES_IN_A_TURN = 40


async def run(job: JobContext, options: RepositoryOptions) -> SynthesisResult:
    """Makes up to `count` verified tasks."""
    judge = judge_named(options.judge) if options.judge else None
    job.report("Reading the repository", 0, 0)
    repository = await asyncio.to_thread(Repository, Path(options.path))
    archives = job.scratch / "archives"
    archives.mkdir()
    project = Project(repository, Python(), options, archives)
    await check_sandbox(project.environment.spec, [Task("any", [], extra={"docker_image": options.image})])
    job.report("Running the repository's tests", 0, 0)
    inputs = {"state of the repository": [repository.head, hash_of(repository.files)]}
    with open_funnel(job, options, inputs) as funnel:
        suite = read_suite(project, await funnel.journal.remember("suite", partial(study_suite, project)))
        workshop = Workshop(project, suite, judge)
        history = HistoryRoute(workshop)
        damage = DamageRoutes(workshop, funnel)
        routes: dict[RouteName, Route] = {
            "planted": damage.planted,
            "removed": damage.removed,
            "history": history.candidates,
            "joined": damage.joined,
        }
        # The user has asked for these by name, so they come first.
        await funnel.fill(RequestRoute(workshop).candidates(), options.count)
        await _take_turns(funnel, {name: route for name, route in routes.items() if name in options.routes}, options)
    made = cast("list[Made]", funnel.kept)
    rows = _rows(made, options.licence or licence_of(repository.files))
    files = job.scratch / "files"
    files.mkdir()
    # Made again, since the tasks of an earlier attempt have left no archive.
    for row in rows:
        write_archive(history.start_of(row["origin"]["commit"]) if row["route"] == "history" else project.files, files)
    source = {"environment": project.environment_settings, "harness": "shell"}
    notes = [*_notes(workshop, rows, funnel), *sorted({remark for each in made for remark in each["remarks"]})[:1]]
    return write_output(job.folder, funnel, rows, source, files, notes)


async def _take_turns(funnel: Funnel, routes: Mapping[RouteName, Route], options: RepositoryOptions) -> None:
    """Shares the count out among the routes. What one cannot make falls to the others."""
    open_routes = dict(routes)
    tried_before = -1
    while len(funnel.outcomes) > tried_before:
        tried_before = len(funnel.outcomes)
        for place, name in enumerate(waiting := list(open_routes)):
            share = ceil((options.count - len(funnel.kept)) / (len(waiting) - place))
            outcomes = await funnel.fill(routes[name](), min(share, MOST_IN_A_TURN), MOST_TRIES_IN_A_TURN)
            if len(outcomes) == MOST_TRIES_IN_A_TURN and not any(outcome.kept for outcome in outcomes):
                del open_routes[name]


def _rows(made: list[Made], licence: str) -> list[Json]:
    groups = groups_of([each["subjects"] for each in made])
    return [
        each["row"] | {"licence": licence, SPLIT_GROUP: made[group]["row"]["id"]}
        for each, group in zip(made, groups, strict=True)
    ]


def _notes(workshop: Workshop, rows: list[Json], funnel: Funnel) -> Iterator[str]:
    project, suite = workshop.project, workshop.suite
    if head := project.repository.head:
        yield f"The tasks come from commit {head[:10]}. Changes that are not committed play no part."
    else:
        yield "Git has no commit of this folder, so no task comes from its history."
    tested = sum(map(suite.is_run, project.functions))
    yield f"{len(suite.passing)} tests pass, and may run {tested} of the {len(project.functions)} functions."
    if suite.runner.remark:
        yield suite.runner.remark
    if suite.failing:
        yield f"{len(suite.failing)} tests fail in the sandbox and decide nothing, such as {suite.failing[0]}."
    if suite.unsteady:
        yield f"{len(suite.unsteady)} tests are flaky and were left out, such as {suite.unsteady[0]}."
    if unused := sorted(set(filter(project.language.is_test_file, project.files)) - suite.files):
        yield (
            f"No test ran in {len(unused)} of the test files, such as {unused[0]}. "
            "Unless that is meant, the sandbox may lack a module that they import."
        )
    if rows and rows[0]["licence"] == UNKNOWN:
        yield "The repository has no licence file, so the tasks' licence is 'unknown'. You can name one."
    if 0 < len(rows) < project.options.count and not funnel.stopped_by:
        yield f"The candidates ran out at {len(rows)} of the {project.options.count} tasks."


KIND = JobKind(title="Code tasks for {name}", options=RepositoryOptions, run=run, needs_code=False, may_sample=False)
