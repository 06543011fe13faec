"""Finds the files that a row names. A dataset is not trusted, so a row reaches only those in its own folder."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO
from urllib.parse import unquote


@dataclass(frozen=True, eq=False)
class Beside:
    """The folder, zip file or repository that a data file lies in."""

    # Both take a path inside the folder.
    has: Callable[[str], bool]
    open: Callable[[str], IO[bytes]]
    # The data file's own path there.
    data_file: str
    # The absolute paths of a local folder: as it was named, and with its links followed.
    roots: tuple[str, ...] = ()

    def find(self, written: str) -> str | None:
        """Returns the path inside the folder that a row means, or None if there is no such file.

        A relative path starts at the data file, or else at the top of the folder.
        """
        path = as_path(written)
        if not posixpath.isabs(path):
            guesses = [posixpath.normpath(posixpath.join(posixpath.dirname(self.data_file), path)), path]
        elif self.roots:
            guesses = [posixpath.relpath(path, root) for root in self.roots]
        else:
            # That is where `as_parcel` packs a file that was named by its absolute path.
            guesses = [path.lstrip("/")]
        inside = (guess for guess in guesses if ".." not in PurePosixPath(guess).parts and "\0" not in guess)
        return next(filter(self.has, inside), None)


def as_path(written: str) -> str:
    """Returns the plain path that a row has written, perhaps as a `file://` URL or with Windows' backslashes."""
    path = unquote(written.removeprefix("file://")) if written.startswith("file://") else written
    return posixpath.normpath(path.strip().replace("\\", "/"))
