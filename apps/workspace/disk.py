"""Measures the files in the artifact store and in the home, by what they are and by whose they are."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from django.conf import settings
from django.core.cache import cache
from django.db import connection
from django.utils import timezone

from runtime.storage import artifacts
from runtime.tasks.stored_files import UNPACKED

# By a file's first folder in the store. In a run's folder, its checkpoints are counted apart from the rest.
PARTS_OF_THE_STORE = {
    "runs": "Rollouts",
    "replay": "Rollouts",
    "jobs": "Results of jobs",
    "datasets": "Datasets",
    "uploads": "Datasets",
}
PARTS_OF_THE_HOME = {
    "runs": "Logs",
    "jobs": "Logs",
    "logs": "Logs",
    "models": "Built-in models",
    "replay": "Rollouts",
    UNPACKED: "Datasets",
}
CACHE_KEY = "disk-survey"
# A survey that takes over a second is kept for so many times as long as it took.
KEPT_FOR = 20


class File(NamedTuple):
    """A file's path from the folder that was searched, and its size."""

    path: str
    size: int
    # Set if it has other names too. A fork's first checkpoint, and the weights that a job holds, are hard links.
    inode: int | None


@dataclass
class Size:
    """The bytes of some files, and those of them that removing the files would free."""

    total: int = 0
    freed: int = 0

    def add(self, file: File) -> None:
        """Counts one more file."""
        self.total += file.size
        self.freed += 0 if file.inode else file.size

    def __add__(self, other: "Size") -> "Size":
        return Size(self.total + other.total, self.freed + other.freed)


@dataclass
class Survey:
    """The sizes of all that the server keeps, at one moment."""

    measured: datetime = field(default_factory=timezone.now)
    # By what the files are. A file with several names counts once.
    parts: Counter[str] = field(default_factory=Counter)
    # By paths such as "runs/5", in the store and in the home together.
    folders: defaultdict[str, Size] = field(default_factory=lambda: defaultdict(Size))


def survey() -> Survey:
    """Returns the sizes of all that the server keeps. They may have been measured a little while ago."""
    if (found := cache.get(CACHE_KEY)) is None:
        started = time.monotonic()
        with artifacts.explaining("read", settings.ARTIFACTS_URL):
            found = _measure_everything()
        if (seconds := time.monotonic() - started) > 1:
            cache.set(CACHE_KEY, found, KEPT_FOR * seconds)
    return found


def forget_survey() -> None:
    """Makes this process's next survey a new one."""
    cache.delete(CACHE_KEY)


def size_of(url: str) -> Size:
    """Measures one folder."""
    size = Size()
    for file in _files_in(url):
        size.add(file)
    return size


def _measure_everything() -> Survey:
    found = Survey()
    inodes = set()
    for part, file in _all_files():
        found.folders["/".join(file.path.split("/", 2)[:2])].add(file)
        if file.inode not in inodes:
            found.parts[part] += file.size
        if file.inode:
            inodes.add(file.inode)
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_database_size(current_database())")
        (found.parts["Database"],) = cursor.fetchone()
    return found


def _all_files() -> Iterator[tuple[str, File]]:
    """Yields each file, with the part that it counts towards."""
    for file in _files_in(settings.ARTIFACTS_URL):
        match file.path.split("/", 3):
            case ["runs", _, "checkpoints", _]:
                yield "Checkpoints", file
            case [folder, *_]:
                yield PARTS_OF_THE_STORE.get(folder, "Code and other files"), file
    for folder, part in PARTS_OF_THE_HOME.items():
        for file in _files_in(str(settings.HOME / folder)):
            yield part, file._replace(path=f"{folder}/{file.path}")


def _files_in(url: str) -> Iterator[File]:
    if folder := artifacts.local_path(url):
        return _local_files(str(folder), "")
    return (File(path, size, None) for path, size in artifacts.file_sizes(url).items())


def _local_files(folder: str, prefix: str) -> Iterator[File]:
    """Walks a folder, and passes over whatever a live run removes meanwhile."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _local_files(entry.path, f"{prefix}{entry.name}/")
                continue
            with suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                yield File(prefix + entry.name, status.st_size, status.st_ino if status.st_nlink > 1 else None)
