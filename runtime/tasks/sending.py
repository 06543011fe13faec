"""Packs whatever a path names into one file to upload, in which a server finds the same rows."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile, ZipInfo

from runtime.media.errors import MediaError
from runtime.spec.sources import Columns, Reading
from runtime.tasks.beside import Beside, as_path
from runtime.tasks.folders import is_data
from runtime.tasks.locations import find_parts
from runtime.tasks.mapping import files_named
from runtime.tasks.media.loading import read_file
from runtime.tasks.readers import are_text_files, label_of, reporting
from runtime.tasks.rows import Note, Request, RowError

# The files have been chosen, so the server is to read all of them, whatever their names.
CARD = "---\nconfigs:\n- data_files: '**'\n---\n"
# The number of MS-DOS among the systems that a zip file may come from.
KEEPS_NO_MODES = 0
# If none of these names a file, the rest are not read, so that a large file of text is not parsed twice.
ROWS_SEARCHED_FOR_FILES = 10_000


@dataclass(frozen=True)
class Parcel:
    """A file to upload, with the settings for reading it."""

    file: Path
    # What is left for the server to choose.
    reading: Reading


@contextmanager
def as_parcel(
    url: str, reading: Reading, note: Note, columns: Columns | None = None, template: str | None = None
) -> Iterator[Parcel]:
    """Gives a temporary zip of the chosen files, with the images and audio that their rows name.

    A local file that names none is given as it is. The same files always give the same bytes, so a server can tell
    that it has them.
    """
    name = label_of(url)
    request = Request(reading=reading, note=lambda text: note(f"{name}: {text}"))
    is_zip = name.lower().endswith(".zip")
    named = {} if is_zip or request.wants_documents else _named_files(url, columns or Columns(), reading, template)
    # A server takes only a dataset's endings, and a document may have any.
    is_document = request.wants_documents and not is_zip and not is_data(name)
    if not named and not is_document and "://" not in url and (file := Path(url)).is_file():
        yield Parcel(file, reading)
        return
    with TemporaryDirectory() as scratch:
        file = Path(scratch, f"{name}.zip")
        with reporting(name), ZipFile(file, "w") as archive:
            parts = find_parts(url, request)
            if not (request.wants_documents and are_text_files(parts, name)):
                archive.writestr(ZipInfo("README.md"), CARD)
            for part in parts:
                member = ZipInfo(part.name or (_as_data_file(part.beside.data_file) if named else name))
                if part.mode:
                    member.external_attr = (0o755 if part.is_executable else 0o644) << 16
                else:
                    member.create_system = KEEPS_NO_MODES
                with part.open() as source, archive.open(member, "w", force_zip64=True) as target:
                    shutil.copyfileobj(source, target)
            for path, read in named.items():
                archive.writestr(ZipInfo(path), read())
        yield Parcel(file, reading.model_copy(update={"split": None, "subset": None}))


def _named_files(url: str, columns: Columns, reading: Reading, template: str | None) -> dict[str, Callable[[], bytes]]:
    """Returns a reader for each image or recording that the rows name, by the path at which a server looks for it."""
    named: dict[str, Callable[[], bytes]] = {}
    name = label_of(url)
    for number, (row, paths) in enumerate(files_named(url, name, columns, reading, template)):
        if number == ROWS_SEARCHED_FOR_FILES and not named:
            break
        for written in paths:
            path = as_path(written)
            with reporting(name):
                found = row.beside.find(written) if row.beside else None
            read = partial(_read, name, row.place, row.beside, written)
            # A file that is missing is kept too, so that reading it says so.
            named.setdefault(path.lstrip("/") if found is None or path.startswith("/") else found, read)
    return named


def _read(name: str, place: str, beside: Beside | None, written: str) -> bytes:
    try:
        return read_file(written, beside)
    except MediaError as error:
        raise RowError(place, f"{written!r:.200} {error}").in_file(name) from None


def _as_data_file(name: str) -> str:
    """Returns a name under which a table counts as data among other files. Its content decides how it is read."""
    return name if is_data(name) else f"{name}.csv"
