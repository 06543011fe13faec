"""Reads a repository's files and commits. It uses only git's plumbing, which runs none of a repository's own code."""

import io
import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runtime.environments.code.changes import LEFT_BEHIND
from runtime.errors import InputError
from runtime.synthesis.code.snapshots import LINK, PLAIN, PROGRAM, File, Snapshot

MOST_COMMITS = 5000
# Each task copies the files into a sandbox some twenty times while it is checked, and twice for each rollout.
MOST_BYTES = 256 * 2**20
# A plain folder has no commit to say which of its files belong to the project.
NOT_THE_PROJECTS = (*LEFT_BEHIND, "venv", ".env", ".mypy_cache", ".ruff_cache", ".hypothesis", ".hg", ".svn")
# The repository may be another user's, and its settings may name a program for git to ask what has changed.
GIT = ("git", "-c", "safe.directory=*", "-c", "core.fsmonitor=")
# A partial clone would fetch what it lacks. A repository's own settings cannot override this variable.
NO_FETCHING = {"GIT_ALLOW_PROTOCOL": ""}


class Unreadable(InputError):
    """Git cannot give what was asked for, as in a partial clone."""


@dataclass(frozen=True)
class Commit:
    """A commit with one parent, and the files that it changes."""

    id: str
    paths: list[str]


class Repository:
    """A git repository at its HEAD, a folder of one, or a plain folder. Paths are relative to that folder."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Clone the repository, and give the folder of the clone.")
        if not shutil.which("git"):
            raise InputError("Making code tasks needs git. Install it.")
        self.folder = folder
        # None for a folder of which nothing is committed.
        self.head = self._find_head()
        self.files = self.files_at(self.head) if self.head else self._read_folder()
        if not self.files:
            raise InputError(f"{folder} has no files.")

    @property
    def name(self) -> str:
        return self.folder.name

    def files_at(self, commit: str) -> Snapshot:
        """Returns the files of a commit. Submodules are left out."""
        listing = self._git("ls-tree", "-r", "-z", "--long", commit).split(b"\0")[:-1]
        entries = [(*facts.split(), path) for facts, _, path in (line.partition(b"\t") for line in listing)]
        blobs = [entry for entry in entries if entry[1] == b"blob"]
        if not all(size.isdigit() for _, _, _, size, _ in blobs):
            raise Unreadable(f"{self.folder} lacks some of the files of {commit}. Clone it whole, with no --filter.")
        self._check_size(sum(int(size) for _, _, _, size, _ in blobs))
        contents = io.BytesIO(self._git("cat-file", "--batch", given=b"".join(blob[2] + b"\n" for blob in blobs)))
        files = {}
        for mode, _, _, size, path in blobs:
            contents.readline()
            files[os.fsdecode(path)] = File(contents.read(int(size)), int(mode, 8))
            contents.readline()
        return files

    def commits(self) -> list[Commit]:
        """Lists the newest commits that change the folder, the newest first. Merges are left out."""
        if not self.head:
            return []
        ids = self._git("rev-list", "--no-merges", "--min-parents=1", f"--max-count={MOST_COMMITS}", self.head)
        names = self._git("diff-tree", "--stdin", "-r", "-z", "--name-only", "--no-renames", "--relative", given=ids)
        known = set(ids.split())
        commits: list[Commit] = []
        for name in names.split(b"\0")[:-1]:
            if name in known:
                commits.append(Commit(name.decode(), []))
            else:
                commits[-1].paths.append(os.fsdecode(name))
        return commits

    def message_of(self, commit: str) -> str:
        """Returns a commit's message, without its author."""
        lines = self._git("rev-list", "--max-count=1", "--encoding=UTF-8", "--format=%B", commit)
        return lines.partition(b"\n")[2].decode(errors="replace").strip()

    def _find_head(self) -> str | None:
        try:
            head = self._git("rev-parse", "--verify", "HEAD").decode().strip()
            return head if self._git("ls-tree", head) else None
        except Unreadable:
            return None

    def _read_folder(self) -> Snapshot:
        paths = list(_walk(self.folder))
        self._check_size(sum(path.lstat().st_size for path in paths))
        try:
            return {path.relative_to(self.folder).as_posix(): _read(path) for path in paths}
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None

    def _check_size(self, size: int) -> None:
        if size > MOST_BYTES:
            raise Unreadable(
                f"{self.folder} holds {size / 2**20:,.0f} MB, and the most is {MOST_BYTES // 2**20}. "
                "Give the folder of one package in it, or a copy without its large files."
            )

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        # In a hook, GIT_DIR would name another repository.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | NO_FETCHING
        done = subprocess.run(
            [*GIT, *arguments], cwd=self.folder, env=variables, input=given, capture_output=True, check=False
        )
        if done.returncode:
            raise Unreadable(f"Git cannot read {self.folder}: {done.stderr.decode(errors='replace').strip()[-400:]}")
        return done.stdout


def _walk(folder: Path) -> Iterator[Path]:
    """Yields the files and links of a plain folder."""
    for path in folder.iterdir():
        if path.name in NOT_THE_PROJECTS:
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():
            yield from _walk(path)


def _read(path: Path) -> File:
    if path.is_symlink():
        return File(os.fsencode(path.readlink()), LINK)
    return File(path.read_bytes(), PROGRAM if path.stat().st_mode & stat.S_IXUSR else PLAIN)
