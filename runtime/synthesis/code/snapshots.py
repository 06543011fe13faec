"""A repository's files at one moment, and the patches between two such moments."""

import gzip
import hashlib
import io
import stat
import tarfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path

PLAIN = stat.S_IFREG | 0o644
PROGRAM = stat.S_IFREG | 0o755
LINK = stat.S_IFLNK


@dataclass(frozen=True)
class File:
    """A file's content, or a link's target."""

    content: bytes
    # PLAIN, PROGRAM or LINK, which are git's modes too.
    mode: int = PLAIN

    @property
    def is_text(self) -> bool:
        """Whether a patch can hold it. A patch is a task's column, and so must be UTF-8."""
        return self.mode != LINK and b"\0" not in self.content and _is_utf8(self.content)


# By path, with slashes.
Snapshot = Mapping[str, File]


def hash_of(snapshot: Snapshot) -> str:
    """Returns a hash that changes with any path, mode or content."""
    digest = hashlib.sha256()
    for path, file in sorted(snapshot.items()):
        digest.update(repr((path, file.mode, len(file.content))).encode() + file.content)
    return digest.hexdigest()[:16]


def write_archive(snapshot: Snapshot, folder: Path) -> str:
    """Packs a snapshot into a folder, and returns the archive's name. The same files always give the same bytes."""
    target = folder / f"{hash_of(snapshot)}.tar.gz"
    if not target.exists():
        with gzip.GzipFile(target, "wb", 6, mtime=0) as packed, tarfile.open(fileobj=packed, mode="w") as archive:
            for path, file in sorted(snapshot.items()):
                archive.addfile(*_member(path, file))
    return target.name


def changed_paths(before: Snapshot, after: Snapshot) -> list[str]:
    """Lists the files that were added, changed or removed."""
    return [path for path in sorted(before.keys() | after.keys()) if before.get(path) != after.get(path)]


def with_changes(snapshot: Snapshot, source: Snapshot, paths: Iterable[str]) -> Snapshot:
    """Returns a snapshot in which these paths are as `source` has them, or gone if it has none."""
    taken = set(paths)
    kept = {path: file for path, file in snapshot.items() if path not in taken}
    return kept | {path: source[path] for path in taken if path in source}


def patch_between(before: Snapshot, after: Snapshot) -> str:
    """Returns the diff that `git apply` needs to turn one snapshot into another. They must differ only in text."""
    return "".join(_file_patch(path, before.get(path), after.get(path)) for path in changed_paths(before, after))


def _file_patch(path: str, old: File | None, new: File | None) -> str:
    header = f"diff --git a/{path} b/{path}\n"
    if old and new:
        header += f"old mode {old.mode:o}\nnew mode {new.mode:o}\n" if old.mode != new.mode else ""
    elif new:
        header += f"new file mode {new.mode:o}\n"
    elif old:
        header += f"deleted file mode {old.mode:o}\n"
    names = (f"a/{path}" if old else "/dev/null", f"b/{path}" if new else "/dev/null")
    lines = unified_diff(_lines(old), _lines(new), *names)
    return header + "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def _lines(file: File | None) -> list[str]:
    """Splits at line feeds alone, as git does."""
    return [line.decode() for line in io.BytesIO(file.content)] if file else []


def _member(path: str, file: File) -> tuple[tarfile.TarInfo, io.BytesIO | None]:
    member = tarfile.TarInfo(path)
    if file.mode == LINK:
        member.type = tarfile.SYMTYPE
        member.linkname = file.content.decode(errors="surrogateescape")
        return member, None
    member.mode = stat.S_IMODE(file.mode)
    member.size = len(file.content)
    return member, io.BytesIO(file.content)


def _is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True
