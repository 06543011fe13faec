"""Turns a draft into a verified task, or says why it cannot be one."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

from runtime.environments.references import DoesNotApply
from runtime.judges.client import Judge
from runtime.sandbox.troubles import printed_by
from runtime.spec.seeds import derive_seed
from runtime.synthesis.code.drafts import Draft, Measured
from runtime.synthesis.code.project import Columns, Project
from runtime.synthesis.code.suite import Suite, files_of, results_of
from runtime.synthesis.code.verifying import verify
from runtime.synthesis.funnel import Candidate, Dropped, Json
from runtime.tasks.task import Task

CLOSING = (
    "The repository is in the current folder. Change its source code: changes to its tests are not graded. "
    "Write the solution yourself, and do not look for a copy of it. To run the tests:\n\n    {command}"
)


class Made(TypedDict):
    """What the funnel keeps of a task."""

    # Its columns, but for those that depend on the whole dataset.
    row: Json
    # Its statement without the closing words, for a task that joins it with others.
    description: str
    subjects: list[str]
    remarks: list[str]


@dataclass(frozen=True)
class Workshop:
    """What every route works with."""

    project: Project
    suite: Suite
    # The registered model, if the user has named one.
    judge: Judge | None

    def candidate(self, route: str, identity: Any, draft: Callable[[], Awaitable[Draft]]) -> Candidate:
        """Returns the candidate that checks a draft. `identity` tells it from the route's others, in any attempt."""
        task_id = f"{route}-{derive_seed(repr(identity)) % 16**12:012x}"
        return Candidate(task_id, route, partial(self._make, task_id, route, draft))

    async def _make(self, task_id: str, route: str, propose: Callable[[], Awaitable[Draft]]) -> Json:
        draft = await propose()
        command = self.suite.command(self.project, draft.files, draft.test_files)
        columns = self.project.columns_for(draft.files, command, draft.setup_patch)
        measured = await self._measure(draft, columns)
        description = await draft.describe(measured)
        closing = CLOSING.format(command=self.suite.runner.for_the_model(draft.files))
        row = {
            "id": task_id,
            "route": route,
            "origin": {"repository": self.project.repository.name, "commit": self.project.repository.head}
            | draft.origin,
            "problem_statement": f"{description}\n\n{closing}",
            **columns,
            **({"test_patch": draft.test_patch} if draft.test_patch else {}),
            "patch": draft.patch,
            "FAIL_TO_PASS": measured.fail_to_pass,
            "PASS_TO_PASS": measured.pass_to_pass,
        }
        # A damaged solution may loop for ever. The shorter limit depends on this machine, so the row does not keep it.
        hurried = row | {"verifier_timeout_sec": self.suite.most_seconds}
        task = Task(task_id, [{"role": "user", "content": row["problem_statement"]}], extra=hurried)
        remarks = await verify(self.project, task, self.judge)
        return dict(Made(row=row, description=description, subjects=draft.subjects, remarks=remarks))

    async def _measure(self, draft: Draft, columns: Columns) -> Measured:
        """Runs the tests once without the solution and once with it."""
        run = partial(self.project.run_tests, columns, draft.test_patch, seconds=self.suite.most_seconds)
        try:
            untouched = await run()
            if untouched.exit_code is None or untouched.out_of_memory:
                raise Dropped("Without the solution, the tests hang or fill the memory")
            if untouched.exit_code == 0:
                raise Dropped("No test fails without the solution")
            solved = await run(draft.patch)
        except DoesNotApply as error:
            raise Dropped("Its patches do not apply", str(error)) from None
        before, after = results_of(untouched), results_of(solved)
        passing = sorted(name for name, passed in after.items() if passed)
        if not passing:
            raise Dropped("No test passes with the solution", printed_by(solved))
        if broken := [name for name in draft.must_pass if before.get(name) and not after.get(name)]:
            raise Dropped("The solution breaks other tests", "\n".join(broken))
        fixed = [name for name in passing if not before.get(name)]
        if not fixed:
            raise Dropped("The solution makes no failing test pass", printed_by(solved))
        if not any(map(self.project.is_protected, files_of(fixed))):
            raise Dropped("Only tests that the model could rewrite notice it", "\n".join(fixed))
        return Measured(fixed, [name for name in passing if before.get(name)])
