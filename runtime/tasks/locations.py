"""Finds the files behind a path: one file, a folder's shards, or those of a dataset on the Hub."""

import stat
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import IO, Any

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from runtime.tasks import hub
from runtime.tasks.beside import Beside
from runtime.tasks.folders import choose_files
from runtime.tasks.harbor.finding import choose_task_files
from runtime.tasks.rows import MIB, FileError, Request

LARGEST_CARD_BYTES = 16 * MIB


@dataclass(frozen=True)
class Part:
    """One file of a dataset, with the function that opens it."""

    # Its path inside the folder, or nothing if it is all that was named.
    name: str
    open: Callable[[], IO[bytes]]
    # The files that its rows may name.
    beside: Beside
    # Its `stat` mode, or 0 where none is kept.
    mode: int = 0

    @property
    def is_executable(self) -> bool | None:
        """Whether its owner may run it, or None if that is not known."""
        return bool(self.mode & stat.S_IXUSR) if self.mode else None


def find_parts(url: str, request: Request) -> list[Part]:
    """Returns the files to read for a path, a bucket's URL or an address on the Hub."""
    if url.startswith(hub.PREFIX):
        repository = hub.Repository.at(url)
        if repository.path in repository.files:
            has = frozenset(repository.files).__contains__
            beside = Beside(has, lambda name: repository.fetch(name).open("rb"), repository.path)
            return [Part("", partial(beside.open, repository.path), beside)]
        top = f"{repository.path}/".lstrip("/")
        names = [file.removeprefix(top) for file in repository.files if file.startswith(top)]
        return parts_among(names, lambda name: repository.fetch(top + name).open("rb"), request)
    filesystem, path = url_to_fs(url)
    if not filesystem.isdir(path):
        return [Part("", partial(_open, filesystem, path), _beside_file(filesystem, path))]
    names = [file.removeprefix(f"{path}/") for file in filesystem.find(path)]
    if isinstance(filesystem, LocalFileSystem):
        folder = Path(path).resolve()
        roots = (path, str(folder))
        return parts_among(names, partial(_open_inside, folder), request, partial(_mode_inside, folder), roots)
    return parts_among(names, lambda name: _open(filesystem, f"{path}/{name}"), request)


def parts_among(
    names: Collection[str],
    open_file: Callable[[str], IO[bytes]],
    request: Request,
    mode_of: Callable[[str], int] = lambda _: 0,
    roots: tuple[str, ...] = (),
) -> list[Part]:
    """Returns those of a folder's files that hold the requested split. They are data files, or else task folders.

    `roots` are the absolute paths of a local folder.
    """
    beside = partial(Beside, frozenset(names).__contains__, open_file, roots=roots)
    if not request.wants_documents and (task_files := choose_task_files(names, request)):
        return [Part(name, partial(open_file, name), beside(name), mode_of(name)) for name in task_files]

    def read(name: str) -> bytes:
        with open_file(name) as file:
            return file.read(LARGEST_CARD_BYTES)

    return [Part(name, partial(open_file, name), beside(name)) for name in choose_files(names, read, request)]


def _beside_file(filesystem: Any, path: str) -> Beside:
    """Returns the folder of a file that was named by itself. An upload has a folder with nothing else in it."""
    if not isinstance(filesystem, LocalFileSystem):
        top, _, own = path.rpartition("/")
        return Beside(lambda name: filesystem.isfile(f"{top}/{name}"), lambda n: _open(filesystem, f"{top}/{n}"), own)
    file = named = Path(path)
    # A server has checked only where a link leads, so that is the folder which may be read.
    if not _is_blob(file.parent.resolve(), file.resolve()):
        file = file.resolve()
    folder = file.parent.resolve()
    roots = (str(named.parent), str(folder))
    return Beside(lambda name: (folder / name).is_file(), partial(_open_inside, folder), file.name, roots)


def _open(filesystem: Any, path: str) -> IO[bytes]:
    """Opens a file to read. A bucket's file is wrapped, since it lacks methods such as a `readline` with a limit."""
    file = filesystem.open(path, "rb")
    return file if isinstance(filesystem, LocalFileSystem) else BufferedReader(file)


def _mode_inside(folder: Path, name: str) -> int:
    """Returns the mode of a local file. That of a link says nothing, and the Hub's cache is made of links."""
    mode = (folder / name).lstat().st_mode
    return mode if stat.S_ISREG(mode) else 0


def _open_inside(folder: Path, name: str) -> IO[bytes]:
    """Opens a file of a local folder, and refuses a link that leads out of it.

    A server checks only that the folder may be read.
    """
    file = (folder / name).resolve()
    if not file.is_relative_to(folder) and not _is_blob(folder, file):
        raise FileError("is a link that leads out of the folder. Name the file that it points to, or copy that in.")
    return file.open("rb")


def _is_blob(folder: Path, target: Path) -> bool:
    """Says whether a link in a folder of the Hub's cache leads to that cache's own `blobs`, as all its files do."""
    return target.parent in [parent.with_name("blobs") for parent in folder.parents if parent.name == "snapshots"]
