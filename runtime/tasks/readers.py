"""Reads rows from a file, a folder or the Hub. A row that cannot be read stops the reading; none is dropped."""

import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import PurePosixPath
from typing import IO
from zipfile import BadZipFile, ZipFile

from runtime.errors import InputError
from runtime.tasks.beside import Beside
from runtime.tasks.folders import DATA_ENDINGS, is_data
from runtime.tasks.formats.arrow import read_arrow, read_parquet
from runtime.tasks.formats.decimals import with_decimal_points
from runtime.tasks.formats.delimited import DELIMITERS, read_delimited
from runtime.tasks.formats.excel import read_workbook
from runtime.tasks.formats.json_values import read_json
from runtime.tasks.formats.packed import check_archive, gunzipped, mode_of_member, on_disk, open_member
from runtime.tasks.formats.prose import is_text, read_prose
from runtime.tasks.formats.text import open_text
from runtime.tasks.harbor.finding import CONFIG
from runtime.tasks.harbor.reading import read_task_folders
from runtime.tasks.hub import PREFIX
from runtime.tasks.locations import Part, find_parts, parts_among
from runtime.tasks.rows import FileError, Records, Request, Row, RowError

__all__ = ["ENDINGS", "Row", "RowError", "check_ending", "label_of", "open_rows", "read_rows", "reporting", "stem_of"]

ENDINGS = (*DATA_ENDINGS, ".txt", ".xls", ".gz", ".zip")
# By their first bytes.
REFUSED = {
    b"\xd0\xcf\x11\xe0": "is an old Excel file, or has a password. Save it as .xlsx with none, or as CSV.",
    b"version https://git-lfs": "is only Git LFS's pointer to a file. Run `git lfs pull`.",
    b"<!DOCTYPE html": "is a web page. Download the raw file, not the page that shows it.",
    b"<!doctype html": "is a web page. Download the raw file, not the page that shows it.",
    b"%PDF": "is a PDF, not a table.",
    b"\x28\xb5\x2f\xfd": "is packed with zstd. Unpack it, or use gzip.",
    b"\xfd7zXZ": "is packed with xz. Unpack it, or use gzip.",
    b"BZh91AY": "is packed with bzip2. Unpack it, or use gzip.",
}
JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{\]])')
# A zip file of gzipped shards.
MOST_LAYERS = 2


def read_rows(url: str, name: str, request: Request | None = None) -> Iterator[Row]:
    """Yields a dataset's rows, or raises InputError. `name` is the file's name as its owner knows it."""
    with open_rows(url, name, request or Request()) as rows:
        yield from rows


@contextmanager
def open_rows(url: str, name: str, request: Request) -> Iterator[Iterator[Row]]:
    """Gives what `read_rows` yields. The files that the rows name can be read until the block ends."""
    with reporting(name), ExitStack() as held, closing(_read_all(url, name, request, held)) as rows:
        yield rows


@contextmanager
def reporting(name: str) -> Iterator[None]:
    """Turns the errors of reading a file inside the block into an InputError that names the file."""
    try:
        yield
    except (RowError, FileError) as error:
        raise error.in_file(name) from None
    except (EOFError, zlib.error, BadZipFile, NotImplementedError) as error:
        raise InputError(f"{name} cannot be unpacked: {str(error) or 'it is cut short'}. Copy it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from None


def check_ending(name: str) -> None:
    """Refuses a file whose ending shows that it is plainly no dataset. Otherwise its content decides how it is read."""
    if PurePosixPath(name).suffix.lower() not in ("", *ENDINGS):
        raise InputError(f"Cannot tell the format of {name}. Use a file that ends in one of {', '.join(ENDINGS)}.")


def label_of(url: str) -> str:
    """Returns what messages call a file or a folder: the last part of its path."""
    return PurePosixPath(re.sub(r"@[^/]*", "", url) if url.startswith(PREFIX) else url).name


def stem_of(name: str) -> str:
    """Returns a name for the dataset in a file: the file's name without its endings."""
    path = PurePosixPath(name)
    while path.suffix.lower() in ENDINGS:
        path = path.with_suffix("")
    return path.name


def _read_all(url: str, name: str, request: Request, held: ExitStack) -> Generator[Row, None, None]:
    with reporting(name):
        yield from _read_parts(find_parts(url, request), name, request, 0, held)


def _read_parts(parts: list[Part], name: str, request: Request, layers: int, held: ExitStack) -> Iterator[Row]:
    """Yields the rows of each file in turn. Within a folder, places and notes are given the file's name.

    A file that may be a zip file is left open in `held`, since its rows may name other files in it.
    """
    if request.wants_documents and are_text_files(parts, name):
        yield from _read_documents(parts, name, request)
        return
    if any(PurePosixPath(part.name).name == CONFIG for part in parts):
        yield from _as_rows(read_task_folders(parts, stem_of(name), request), None)
        return
    for part in parts:
        if not part.name:
            check_ending(name)
            yield from _read(held.enter_context(part.open()), name, part.beside, request, layers, held)
            continue
        with reporting(f"{name}, {part.name}"), part.open() as file:
            own = replace(request, note=_prefixed(request.note, part.name))
            for row in _read(file, part.name, part.beside, own, layers, held):
                yield Row(f"{part.name}, {row.place}", row.values, row.beside)


def are_text_files(parts: list[Part], name: str) -> bool:
    """Says whether the files that were chosen for their documents are read as text, and not as tables."""
    return not all(is_data(part.name or name) or (part.name or name).lower().endswith(".zip") for part in parts)


def _read_documents(parts: list[Part], name: str, request: Request) -> Iterator[Row]:
    """Yields a row for each document in some text files. Those of a folder that are not text are passed over."""
    passed_over = []
    for part in parts:
        inside = f"{part.name}, " if part.name else ""
        with reporting(f"{name}, {part.name}" if part.name else name), part.open() as stored:
            file = gunzipped(stored) if (part.name or name).lower().endswith(".gz") else stored
            if not is_text(file):
                passed_over.append(part.name)
                continue
            own = replace(request, note=_prefixed(request.note, part.name)) if part.name else request
            yield from (Row(inside + place, values) for place, values in read_prose(file, part.name or name, own))
    if len(passed_over) == len(parts):
        raise FileError("holds no plain text. Save it as text. If it is an archive, use zip or gzip.")
    if passed_over:
        request.note(f"Files that are not text were passed over: {len(passed_over):,}, such as {passed_over[0]}.")


def _as_rows(records: Records, beside: Beside | None) -> Iterator[Row]:
    for place, values in records:
        if not isinstance(values, dict):
            raise RowError(place, f"expected an object with named fields, got {values!r:.60}.")
        yield Row(place, values, beside)


def _prefixed(note: Callable[[str], object], name: str) -> Callable[[str], object]:
    return lambda text: note(f"{name}: {text}")


def _read(file: IO[bytes], name: str, beside: Beside, request: Request, layers: int, held: ExitStack) -> Iterator[Row]:
    """Yields a file's rows, in the format that its first bytes show. `layers` counts the packings round it."""
    start = file.read(32)
    file.seek(0)
    if problem := next((problem for mark, problem in REFUSED.items() if start.startswith(mark)), None):
        raise FileError(problem)
    if layers > MOST_LAYERS:
        raise FileError("is packed several times over. Unpack it first.")
    if start.startswith(b"\x1f\x8b"):
        yield from _read(gunzipped(file), name.lower().removesuffix(".gz"), beside, request, layers + 1, held)
    elif start.startswith(b"PK\x03\x04"):
        yield from _read_zip(held.enter_context(on_disk(file)) if layers else file, name, beside, request, layers, held)
    elif start.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        with on_disk(file) if layers else nullcontext(file) as file:
            read_table = read_parquet if start.startswith(b"PAR1") else read_arrow
            yield from _as_rows(with_decimal_points(read_table(file), request, "typed"), beside)
    else:
        yield from _as_rows(_read_text(file, PurePosixPath(name).suffix.lower(), request), beside)


def _read_zip(
    file: IO[bytes], name: str, beside: Beside, request: Request, layers: int, held: ExitStack
) -> Iterator[Row]:
    """Returns the rows of a zip file, which is an Excel workbook or a folder of data files or tasks."""
    try:
        archive = ZipFile(file)
    except ValueError as error:
        raise BadZipFile(error) from None
    names = [member for member in archive.namelist() if not member.endswith("/") and not member.startswith("__MACOSX")]
    if "[Content_Types].xml" in names:
        return _as_rows(read_workbook(file, request), beside)
    check_archive(archive)
    # Zipping a folder puts its name before each file's.
    top = min(names, default="").partition("/")[0] + "/"
    # The folder of a single task is kept, since it names the task.
    top = top if all(member.startswith(top) for member in names) and top + CONFIG not in names else ""
    parts = parts_among(
        [member.removeprefix(top) for member in names],
        lambda inner: open_member(archive, top + inner),
        request,
        lambda inner: mode_of_member(archive, top + inner),
    )
    return _read_parts(parts, name, request, layers + 1, held)


def _read_text(file: IO[bytes], ending: str, request: Request) -> Records:
    """Yields the records of a text file, as JSON or as a delimited table, going by its ending and its start."""
    with open_text(file, request) as text:
        start = text.read(4096).lstrip()
        text.seek(0)
        is_table = any(delimiter in start.partition("\n")[0] for delimiter in DELIMITERS)
        if ending in (".json", ".jsonl", ".ndjson"):
            is_json = not is_table or start.startswith(("{", "[", "/"))
        else:
            is_json = bool(JSON_START.match(start))
        if is_json:
            records = read_json(text, request, is_lines=ending in (".jsonl", ".ndjson"))
            yield from with_decimal_points(records, request, "typed")
        elif ending in (".parquet", ".pq", ".arrow", ".xlsx", ".xlsm") and not (is_table and start.isascii()):
            kind = {".arrow": "Arrow", ".xlsx": "Excel", ".xlsm": "Excel"}.get(ending, "Parquet")
            raise FileError(f"is not a readable {kind} file: it does not begin as one. Export it again.")
        else:
            yield from read_delimited(text, request)
