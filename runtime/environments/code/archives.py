"""Unpacks a task's repository from a `.tar.gz` file, which is one object in a store where a folder would be many."""

import os
import posixpath
import stat
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from runtime.sandbox.protocol import Sandbox, SandboxError


def is_archive(name: str) -> bool:
    """Says whether a task's `repository` names an archive."""
    return name.endswith((".tar.gz", ".tgz"))


async def unpack(archive: Path, sandbox: Sandbox, target: str) -> None:
    """Puts an archive's files, folders and links into a sandbox. Nothing is written on the host."""
    try:
        await sandbox.put(_entries(archive, target))
    except (OSError, EOFError, KeyError, tarfile.TarError, zlib.error) as error:
        raise SandboxError(f"cannot unpack '{archive.name}' into the sandbox: {error}.") from None


def _entries(archive: Path, target: str) -> Iterator[tuple[str, int, bytes]]:
    with tarfile.open(archive) as members:
        for member in members:
            path = posixpath.join(target, member.name.lstrip("/"))
            if member.issym():
                yield path, stat.S_IFLNK, os.fsencode(member.linkname)
            elif member.isdir():
                yield path, stat.S_IFDIR | member.mode, b""
            elif content := members.extractfile(member):
                yield path, stat.S_IFREG | member.mode, content.read()
