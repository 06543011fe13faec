"""The route `request`: a registered model writes hidden tests and a reference solution for the user's own words."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pydantic import BaseModel, Field

from runtime.judges.asking import ask
from runtime.judges.client import Judge
from runtime.judges.evidence import Question
from runtime.synthesis.code.drafts import Draft, Measured
from runtime.synthesis.code.snapshots import File, Snapshot, changed_paths, patch_between
from runtime.synthesis.code.statements import MODEL_SECONDS, quoted_line, review_statement
from runtime.synthesis.code.workshop import Workshop
from runtime.synthesis.funnel import Candidate, Dropped

TOOL_TURNS = 30
IMPLEMENT = """\
A user wants the change in `request` made to the repository in which your shell works. Read the code and its tests, \
and try your work out with `test_command`. Then give three things. `tests`: new test files, in the project's own \
style, which fail now and pass once the request is met. They test all that the request asks and nothing else, so \
that any right solution passes. `solution`: the edits of the source code that meet it. `interface`: the names and \
signatures that your tests use and the request does not give, and nothing of how they work; it may be empty. In an \
edit, `old` is text that the file holds exactly once, as it was before you began, and `new` replaces it. For a new \
file, `old` is empty. Paths are relative to the repository."""


class FileEdit(BaseModel):
    path: str = Field(pattern=r"^[\w./ -]+$")
    old: str
    new: str = Field(pattern=r"^[^\x00]*$")


class Implementation(BaseModel):
    tests: list[FileEdit] = Field(min_length=1)
    solution: list[FileEdit] = Field(min_length=1)
    interface: str = Field(max_length=4000)


class RequestRoute:
    """Makes one candidate of each of the user's requests."""

    def __init__(self, workshop: Workshop) -> None:
        self._workshop = workshop
        self._project = workshop.project

    def candidates(self) -> Iterator[Candidate]:
        """Yields them in the user's order."""
        if judge := self._workshop.judge:
            for request in self._project.options.requests:
                yield self._workshop.candidate("request", request, partial(self._draft, judge, request))

    async def _draft(self, judge: Judge, request: str) -> Draft:
        project, suite = self._project, self._workshop.suite
        command = suite.runner.for_the_model(project.files)
        question = Question({"request": request, "test_command": command})
        async with project.sandbox(project.columns_for(project.files, command)) as sandbox:
            work = await ask(
                judge,
                Implementation,
                IMPLEMENT,
                question,
                MODEL_SECONDS,
                check=self._fault_in,
                sandbox=sandbox,
                tool_turns=TOOL_TURNS,
            )
        tested, solved = edited(project.files, work.tests), edited(project.files, work.solution)
        patch, test_patch = patch_between(project.files, solved), patch_between(project.files, tested)
        changed = [
            function
            for function in project.functions
            if function.text not in solved[function.path].content  # It was edited.
        ]
        names = [function.full_name for function in changed]
        return Draft(
            files=project.files,
            test_patch=test_patch,
            patch=patch,
            # A solution may break any test, and so may the model that is trained.
            test_files=[*changed_paths(project.files, tested), *suite.files],
            must_pass=suite.passing,
            describe=partial(_describe, judge, request, work.interface, patch, test_patch),
            origin={"request": request, "written_by": judge.model, "functions": names},
            subjects=names,
        )

    def _fault_in(self, work: Implementation) -> str | None:
        if misplaced := [edit.path for edit in work.tests if not self._project.is_protected(edit.path)]:
            return f"{misplaced[0]} is not named or placed as a test is, so it cannot be among `tests`."
        if misplaced := [edit.path for edit in work.solution if self._project.is_protected(edit.path)]:
            return f"{misplaced[0]} belongs to the tests, so it cannot be in `solution`."
        try:
            edited(self._project.files, work.tests)
            edited(self._project.files, work.solution)
        except ValueError as error:
            return str(error)
        return None


def edited(files: Snapshot, edits: list[FileEdit]) -> Snapshot:
    """Returns the files after a model's edits. Raises ValueError, with words for the model, if one does not fit."""
    result = dict(files)
    for edit in edits:
        path, old = edit.path, edit.old.encode()
        if path != posixpath.normpath(path) or path.split("/")[0] in ("", ".", "..", ".git"):
            raise ValueError(f"{path} is not a plain path inside the repository.")
        file = result.get(path)
        if file is None and not old:
            result[path] = File(edit.new.encode())
        elif file and file.is_text and old and file.content.count(old) == 1:
            result[path] = replace(file, content=file.content.replace(old, edit.new.encode()))
        else:
            raise ValueError(f"`old` must occur exactly once in {path}, or be empty if there is no such file yet.")
    return result


async def _describe(judge: Judge, request: str, interface: str, patch: str, test_patch: str, measured: Measured) -> str:
    if line := quoted_line(interface, patch):
        raise Dropped("The statement gives the fix away", f"The interface quotes a line of the solution: {line}")
    statement = f"{request}\n\nUse this interface:\n\n{interface.strip()}" if interface.strip() else request
    # The user's own words may be as detailed as they like, so only what the tests demand is held against them.
    await review_statement(
        judge, statement, {"fix": patch, "failing_tests": measured.fail_to_pass, "tests": test_patch}
    )
    return statement
