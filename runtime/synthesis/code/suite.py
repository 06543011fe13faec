"""Studies a project's tests as they are now: which pass every time, and which run which functions."""

import time
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from runtime.environments.code.results import read_results
from runtime.errors import InputError
from runtime.sandbox.protocol import Completed, SandboxError
from runtime.sandbox.troubles import Trouble, find_trouble, printed_by
from runtime.synthesis.code.language import Function, Runner, Selection, Trace
from runtime.synthesis.code.project import Columns, Project
from runtime.synthesis.code.snapshots import Snapshot

# A task's grader runs no more test files than this for one function, since it runs for every rollout.
MOST_FILES_FOR_A_FUNCTION = 3
# A run is given so many times as long as the whole suite took, before it counts as an endless loop.
PATIENCE = 4
LEAST_SECONDS = 20
OWN_DEPENDENCIES = (
    "The sandbox has no network, and only Rollhouse's own Python. Install what the tests need there; or mount a "
    "virtual environment and name its Python in the command; or give an image."
)
CURES = {
    Trouble.NO_RUNNER: f"The test runner did not start. {OWN_DEPENDENCIES}",
    Trouble.NO_MODULE: f"A module is missing. {OWN_DEPENDENCIES} A setup command can write a file that a build would.",
    Trouble.NO_TIME: "They ran out of time. Raise the timeout, or give a command that runs fewer of them.",
    Trouble.NO_MEMORY: "They were killed for memory. Give a command that runs fewer of them.",
    None: "The command must run pytest, from the repository's folder.",
}


@dataclass(frozen=True)
class Suite:
    """What is known of a project's tests."""

    runner: Runner
    # Test names, as the runner prints them.
    passing: list[str]
    failing: list[str]
    unsteady: list[str]
    trace: Trace
    # The longest that a run of a candidate's tests may take.
    most_seconds: float

    @property
    def files(self) -> set[str]:
        """The files in which the runner found tests."""
        return files_of([*self.passing, *self.failing, *self.unsteady])

    def is_run(self, function: Function) -> bool:
        """Says whether any test may run a function. If tests run the code only in other processes, any may."""
        return not self.trace or function.key in self.trace

    def files_running(self, functions: Iterable[Function]) -> set[str]:
        """Returns the test files that have the most to say about these functions."""
        chosen = set[str]()
        for function in functions:
            counts = Counter({path: count for path, count in sorted(self.trace.get(function.key, {}).items()) if path})
            chosen |= {path for path, _ in counts.most_common(MOST_FILES_FOR_A_FUNCTION)} or self.files
        return chosen

    def command(self, project: Project, files: Snapshot, test_files: Collection[str]) -> str:
        """Returns the command that runs the steady tests in these files of a snapshot."""
        known = self.files
        skipped = {path for path in files if path in known or project.language.is_test_file(path)} - set(test_files)
        wanted = {path for path in test_files if path in known or project.is_protected(path)}
        return self.runner.for_the_grader(files, Selection(wanted, skipped, self.unsteady))


def files_of(tests: Iterable[str]) -> set[str]:
    """Returns the files that these tests are in."""
    return {name.partition("::")[0] for name in tests}


def results_of(done: Completed) -> dict[str, bool]:
    """Returns whether each test of a run passed."""
    return read_results(f"{done.stdout}\n{done.stderr}")


def read_suite(project: Project, studied: dict[str, Any]) -> Suite:
    """Returns the suite that `study_suite` has described."""
    return Suite(**studied | {"runner": project.language.runners(project.options.test_command)[studied["runner"]]})


async def study_suite(project: Project) -> dict[str, Any]:
    """Runs all the tests several times, and describes them as JSON. Raises InputError if none passes."""
    options = project.options
    try:
        number, columns, first = await _choose_runner(project)
        began = time.monotonic()
        runs = [first]
        for seed in range(1, options.reruns + 1):
            runs.append(results_of(await project.run_tests(columns, seconds=options.timeout, hash_seed=seed)))
        most_seconds = max(LEAST_SECONDS, PATIENCE * (time.monotonic() - began) / options.reruns)
        async with project.sandbox(columns) as sandbox:
            # Tracing slows every call down.
            trace = await project.language.trace(sandbox, columns["test_command"], PATIENCE * options.timeout)
    except SandboxError as error:
        raise InputError(f"The tests could not be run: {error}") from None
    outcomes = {name: {run.get(name) for run in runs} for name in sorted(set[str]().union(*runs))}
    sources = {function.key for function in project.functions}
    return {
        "runner": number,
        "passing": [name for name, seen in outcomes.items() if seen == {True}],
        "failing": [name for name, seen in outcomes.items() if seen == {False}],
        "unsteady": [name for name, seen in outcomes.items() if len(seen) > 1],
        "trace": {key: counts for key, counts in trace.items() if key in sources},
        "most_seconds": min(most_seconds, options.timeout),
    }


async def _choose_runner(project: Project) -> tuple[int, Columns, dict[str, bool]]:
    """Finds the first runner under which the most tests pass. Returns its number, its columns and its results."""
    tried = []
    for number, runner in enumerate(project.language.runners(project.options.test_command)):
        columns = project.columns_for(project.files, runner.for_the_grader(project.files, Selection()))
        done = await project.run_tests(columns, seconds=project.options.timeout)
        tried.append((number, columns, results_of(done)))
        if done.exit_code in (0, None):
            break
    best = max(tried, key=lambda attempt: sum(attempt[2].values()))
    if not any(best[2].values()):
        raise await _no_test_passes(project, runner)
    return best


async def _no_test_passes(project: Project, runner: Runner) -> InputError:
    """Runs the command as the user wrote it, whose output says more than the grader's."""
    columns = project.columns_for(project.files, runner.for_the_model(project.files))
    done = await project.run_tests(columns, seconds=project.options.timeout)
    cure = CURES[find_trouble(done)]
    return InputError(
        f"No test is seen to pass in the sandbox. {cure}\n\n$ {project.options.test_command}\n{printed_by(done)}"
    )
