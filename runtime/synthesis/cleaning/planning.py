"""Chooses the clean-up steps that take a leak out of a task's sandbox."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from posixpath import join, normpath
from shlex import quote

from runtime.environments.cleanup import FORGET_HISTORY, CleanupStep
from runtime.rules.evidence.searching import GIT
from runtime.sandbox.protocol import Sandbox

# An installed package or module, which may be one that another package carries with it.
INSTALLED = re.compile(r".*/(?:site|dist)-packages/(?:\w+/_vendor/)?(?!__pycache__)(?P<name>[^\W\d]\w*)(\.py$|(?=/|$))")


async def steps_for(sandbox: Sandbox, places: Iterable[str]) -> list[CleanupStep]:
    """Returns the steps that take these places out of a sandbox like this one. There may be none for a place."""
    steps = [step for place in dict.fromkeys(places) for step in await _steps_for_one(sandbox, place)]
    return list(dict.fromkeys(steps))


async def _steps_for_one(sandbox: Sandbox, place: str) -> list[CleanupStep]:
    path = normpath(join(sandbox.cwd, place))
    if place == GIT or PurePosixPath(path).is_relative_to(join(sandbox.cwd, ".git")):
        return [FORGET_HISTORY]
    # The rest of an installed copy is of the fixed project too.
    package = INSTALLED.match(path)
    path = package[0] if package else path
    if PurePosixPath(sandbox.cwd).is_relative_to(path) or not await _holds(sandbox, f"ls -d {quote(path)}"):
        return []
    if await _holds(sandbox, f"LC_ALL=C touch -ch {quote(path)} 2>&1 | grep 'Read-only file system'"):
        return [CleanupStep(action="hide-package", target=package["name"])] if package else []
    steps = [CleanupStep(action="remove", target=one) for one in (path, *await _bytecode_of(sandbox, path))]
    # Git would still show it, and the search of git's objects passes over a fix of one line.
    is_committed = await _holds(sandbox, f"git --literal-pathspecs log --all -1 --format=%H -- {quote(path)} | grep .")
    return [*steps, FORGET_HISTORY] if is_committed else steps


async def _bytecode_of(sandbox: Sandbox, path: str) -> list[str]:
    source = PurePosixPath(path)
    if source.suffix != ".py":
        return []
    start = quote(f"{source.parent}/__pycache__/{source.stem}")
    return (await sandbox.run(f"ls -d {start}.*.pyc")).stdout.splitlines()


async def _holds(sandbox: Sandbox, test: str) -> bool:
    return (await sandbox.run(test)).exit_code == 0
