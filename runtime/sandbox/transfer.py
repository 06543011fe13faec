"""Moves files into and out of a sandbox."""

import asyncio
import errno
import os
import posixpath
import stat
from collections.abc import AsyncIterator, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from runtime.sandbox.protocol import Entry

MB = 2**20
BATCH_BYTES = 4 * MB
MAX_DOWNLOADED_FILES = 10_000
Item = tuple[str, int, bytes]


class FileChannel(Protocol):
    """Runs a supervisor's file operations. Each method raises OSError if the operation did."""

    async def ask(self, name: str, *arguments: Any) -> object:
        """Runs an operation that has no result."""

    async def fetch(self, limit: int, name: str, *arguments: Any) -> bytes:
        """Runs an operation whose result is a file of at most `limit` bytes, and returns its content."""


class Files:
    """Implements the file methods of Sandbox over a supervisor's channel."""

    def __init__(self, channel: FileChannel, cwd: str, max_file_mb: int) -> None:
        self.cwd = cwd
        self._channel = channel
        self._max_bytes = max_file_mb * MB

    async def read(self, path: str) -> bytes:
        return await self._read(path, self._max_bytes)

    async def write(self, path: str, content: bytes) -> None:
        with _naming(path):
            await self._channel.ask("put", [(self._absolute(path), 0, content)])

    async def put(self, entries: Iterable[Item]) -> None:
        async for batch in in_batches((self._absolute(path), mode, content) for path, mode, content in entries):
            await self._channel.ask("put", batch)

    async def remove(self, *paths: str) -> None:
        await self._channel.ask("remove", [self._absolute(path) for path in paths])

    async def list_files(self, folder: str, *, skip: Sequence[str] = ()) -> dict[str, Entry]:
        limit = max(self._max_bytes, 256 * MB)
        with _naming(folder):
            listing = await self._channel.fetch(limit, "list_files", self._absolute(folder), tuple(skip))
        return await asyncio.to_thread(_entries, listing)

    async def upload(self, source: Path, target: str) -> None:
        await self.put(items_of(source, target))

    async def download(self, source: str, target: Path) -> None:
        names = [name for name, entry in (await self.list_files(source)).items() if stat.S_ISREG(entry.mode)]
        if len(names) > MAX_DOWNLOADED_FILES:
            raise OSError(errno.EFBIG, f"More than {MAX_DOWNLOADED_FILES} files", source)
        await asyncio.to_thread(target.mkdir, parents=True, exist_ok=True)
        room = self._max_bytes
        for name in names:
            content = await self._read(posixpath.join(source, name), room)
            room -= len(content)
            await asyncio.to_thread(_save, target / name, content)

    async def _read(self, path: str, limit: int) -> bytes:
        with _naming(path):
            return await self._channel.fetch(limit, "read", self._absolute(path))

    def _absolute(self, path: str) -> str:
        return posixpath.join(self.cwd, path)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    """Adds the path to an OSError, which comes from the supervisor as a bare number."""
    try:
        yield
    except OSError as error:
        reason = "Not a plain file" if error.errno == errno.EINVAL else error.strerror
        raise OSError(error.errno, reason, path) from None


def _entries(listing: bytes) -> dict[str, Entry]:
    """Reads the supervisor's listing, which has five fields for each entry, each ended by a NUL."""
    fields = os.fsdecode(listing).split("\0")[:-1]
    entries = {}
    for start in range(0, len(fields), 5):
        name, mode, size, changed, target = fields[start : start + 5]
        entries[name] = Entry(int(mode), int(size), int(changed), target)
    # These become paths on the host, and nothing that comes out of a sandbox is trusted.
    if any(name.startswith("/") or ".." in name.split("/") for name in entries):
        raise OSError(errno.EINVAL, "A listed path leads out of its folder")
    return entries


def items_of(source: Path, target: str, skip: Container[Path] = ()) -> Iterator[Item]:
    """Yields the entries that copy `source` to `target`, less the paths below it that are in `skip`.

    A link below `source` is copied as a link, so it brings nothing else of the host along.
    """
    mode = source.stat().st_mode
    yield target, mode, b"" if stat.S_ISDIR(mode) else source.read_bytes()
    for folder, folders, files in os.walk(source):
        for names in (folders, files):
            names[:] = [name for name in names if Path(folder, name) not in skip]
        for path in (Path(folder, name) for name in folders + files):
            inside = str(PurePosixPath(target, path.relative_to(source)))
            mode = path.lstat().st_mode
            if stat.S_ISLNK(mode):
                yield inside, mode, os.fsencode(path.readlink())
            elif stat.S_ISDIR(mode) or stat.S_ISREG(mode):
                yield inside, mode, path.read_bytes() if stat.S_ISREG(mode) else b""


async def in_batches(items: Iterator[Item]) -> AsyncIterator[list[Item]]:
    """Yields the entries a few megabytes at a time. They are drawn on a thread, since that may read files."""
    while batch := await asyncio.to_thread(_batch, items):
        yield batch


def _batch(items: Iterator[Item]) -> list[Item]:
    batch = []
    size = 0
    for item in items:
        batch.append(item)
        size += len(item[0]) + len(item[2])
        if size >= BATCH_BYTES:
            break
    return batch


def _save(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except RecursionError:
        raise OSError(errno.ENAMETOOLONG, "Folders nested too deeply") from None
    path.write_bytes(content)
