"""The route `history`: a commit that changes both code and tests becomes a task, with that change as its solution."""

import asyncio
import re
from collections.abc import Iterator
from functools import cached_property, partial

from runtime.environments.code.changes import Protection
from runtime.judges.fitting import cut
from runtime.synthesis.code.drafts import Draft, Measured
from runtime.synthesis.code.repository import Commit, Unreadable
from runtime.synthesis.code.snapshots import Snapshot, changed_paths, patch_between, with_changes
from runtime.synthesis.code.statements import list_tests, write_issue
from runtime.synthesis.code.workshop import Workshop
from runtime.synthesis.funnel import Candidate, Dropped

# These stay as they were before the commit. They would describe the fix, and no model should have to guess them.
PROSE = ("*.md", "*.rst", "/*.txt", "/doc", "/docs", "/examples", "/README*", "/CHANGE*", "/HISTORY*", "/NEWS*")
PACKAGING = ("/.*", "/setup.py", "/noxfile.py", "/MANIFEST.in", "/*.lock", "/LICEN*", "/AUTHORS*", "/CONTRIBUT*")
NOT_THE_FIX = Protection([], [*PROSE, *PACKAGING], [])
# A larger change is a rewrite or a move, which no statement specifies.
LONGEST_PATCH = 20_000
LONGEST_MESSAGE = 1500
# Lines that name people, such as Signed-off-by.
TRAILER = re.compile(r"(?im)^(?:[\w-]+-by|cc|change-id|git-svn-id):.*\n?")


class HistoryRoute:
    """Lists the commits that may become tasks."""

    def __init__(self, workshop: Workshop) -> None:
        self._workshop = workshop
        self._project = workshop.project

    def candidates(self) -> Iterator[Candidate]:
        """Yields the newest first, since old code is the least likely to run on today's dependencies."""
        for commit in self._commits:
            yield self._workshop.candidate("history", commit.id, partial(asyncio.to_thread, self._draft, commit))

    def start_of(self, commit_id: str) -> Snapshot:
        """Returns the files from which a commit's task starts."""
        return self._draft(next(commit for commit in self._commits if commit.id == commit_id)).files

    @cached_property
    def _commits(self) -> list[Commit]:
        commits = self._project.repository.commits()
        return [each for each in commits if any(map(self._is_fixed_code, each.paths)) and self._tests_in(each)]

    def _is_fixed_code(self, path: str) -> bool:
        return self._project.is_source(path) and not NOT_THE_FIX.covers(path)

    def _tests_in(self, commit: Commit) -> list[str]:
        """Lists the files of test code that a commit changes."""
        return [
            path for path in commit.paths if self._project.language.is_code(path) and self._project.is_protected(path)
        ]

    def _draft(self, commit: Commit) -> Draft:
        repository = self._project.repository
        try:
            before, after = repository.files_at(f"{commit.id}^"), repository.files_at(commit.id)
        except Unreadable as error:
            raise Dropped("Git cannot give its files", str(error)) from None
        changed = changed_paths(before, after)
        tests = [path for path in changed if self._project.is_protected(path)]
        fixed = [path for path in changed if path not in tests and not NOT_THE_FIX.covers(path)]
        if not all(_is_text(path, before, after) for path in fixed):
            raise Dropped("The commit changes a file that is not UTF-8 text")
        # Only a model's statement can say enough for the tests to be hidden. A commit's message seldom does.
        hidden = [path for path in tests if self._workshop.judge and _is_text(path, before, after)]
        start = with_changes(before, after, set(tests) - set(hidden))
        patch = patch_between(start, with_changes(start, after, fixed))
        if len(patch) > LONGEST_PATCH:
            raise Dropped("The commit is too large")
        test_patch = patch_between(start, with_changes(start, after, hidden))
        functions = [name for path in fixed for name in self._changed_functions(path, before, after)]
        message = cut(TRAILER.sub("", repository.message_of(commit.id)).strip(), LONGEST_MESSAGE)
        return Draft(
            files=start,
            test_patch=test_patch,
            patch=patch,
            test_files=[*self._tests_in(commit), *fixed],
            describe=partial(self._describe, message, patch, test_patch),
            origin={"commit": commit.id, "functions": functions},
            subjects=[commit.id, *functions],
        )

    def _changed_functions(self, path: str, before: Snapshot, after: Snapshot) -> list[str]:
        if not self._project.is_source(path):
            return []
        old, new = (
            {(each.full_name, each.text) for each in self._project.functions_in(s, path)} for s in (before, after)
        )
        return sorted({name for name, _ in old ^ new})

    async def _describe(self, message: str, patch: str, test_patch: str, measured: Measured) -> str:
        if judge := self._workshop.judge:
            return await write_issue(judge, patch, measured.fail_to_pass, commit_message=message, tests=test_patch)
        quoted = "\n".join(f"> {line}".rstrip() for line in message.splitlines())
        return f"Make this change. Its tests are already written.\n\n{quoted}\n\n{list_tests(measured.fail_to_pass)}"


def _is_text(path: str, *snapshots: Snapshot) -> bool:
    return all(snapshot[path].is_text for snapshot in snapshots if path in snapshot)
