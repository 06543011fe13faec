"""Turns the user's pytest command into those of a task."""

import glob
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from runtime.synthesis.code.language import Selection
from runtime.synthesis.code.snapshots import Snapshot

# Tracebacks take longer to write than most tests take to run, and the verdicts do not need them.
LIST_EVERY_TEST = ("-rfEp", "--tb=no", "--maxfail=0", "--continue-on-collection-errors")
ENDS_WITH_PYTEST = re.compile(r"(?:^|[\s/])(?:pytest|py\.test)(?: [^;&|<>#\n]*)?$")
WITHOUT_ADDOPTS = (
    "The tests run without the `addopts` of the project's pytest settings, since fewer pass with them. "
    "Those may name a plugin that the sandbox lacks."
)


@dataclass(frozen=True)
class Pytest:
    """Runs a command that starts pytest, on the repository's own code and not on an installed copy."""

    command: str
    # Unrelated plugins can take seconds to load, on each of a task's many runs.
    loads_plugins: bool
    # The project's `addopts` may name a plugin that the sandbox lacks, most often the one that measures coverage.
    takes_addopts: bool = True

    @property
    def remark(self) -> str:
        return "" if self.takes_addopts else WITHOUT_ADDOPTS

    def for_the_model(self, files: Snapshot) -> str:
        return self._command(files, [])

    def for_the_grader(self, files: Snapshot, selection: Selection) -> str:
        options = [*LIST_EVERY_TEST, *(f"--ignore={path}" for path in _fewest_paths(files, selection.skipped_files))]
        # A project's own `pytest_ignore_collect` hook overrides --ignore, so the wanted files are named too.
        if selection.skipped_files and (modules := sorted(filter(_may_hold_tests, selection.wanted_files))):
            options += ["-o", f"python_files={shlex.join(map(glob.escape, modules))}"]
        options += [f"--deselect={name}" for name in sorted(selection.skipped_tests)]
        return self._command(files, options)

    def _command(self, files: Snapshot, options: list[str]) -> str:
        variables = ["PYTHONPATH=$PWD/src:$PWD" if has_src_layout(files) else "PYTHONPATH=$PWD"]
        if not self.loads_plugins:
            variables.append("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1")
        added = shlex.join(options if self.takes_addopts else ["-o", "addopts=", *options])
        # At its end they override the command's own, such as -x. A script or a Makefile takes none.
        if ENDS_WITH_PYTEST.search(self.command):
            return f"export {' '.join(variables)}; {self.command} {added}".rstrip()
        if added:
            variables.append(f"PYTEST_ADDOPTS={shlex.quote(added)}")
        return f"export {' '.join(variables)}; {self.command}"


def has_src_layout(files: Snapshot) -> bool:
    """Says whether the project's packages lie in `src`, and that is not a package itself."""
    return "src/__init__.py" not in files and any(path.startswith("src/") for path in files)


def _may_hold_tests(path: str) -> bool:
    return path.endswith(".py") and PurePosixPath(path).name not in ("__init__.py", "conftest.py")


def _fewest_paths(files: Snapshot, skipped: Collection[str]) -> list[str]:
    """Names the skipped files, with a folder in place of its files wherever it holds no other Python."""
    wanted = (path for path in files if _may_hold_tests(path) and path not in skipped)
    needed = {PurePosixPath("."), *(folder for path in wanted for folder in PurePosixPath(path).parents)}
    lineages = ([*reversed(path.parents), path] for path in map(PurePosixPath, skipped))
    return sorted({str(next(step for step in lineage if step not in needed)) for lineage in lineages})
