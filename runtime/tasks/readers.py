"""Rows from JSONL, JSON, CSV and Parquet files. A row that cannot be read stops the reading; none is dropped."""

import codecs
import csv
import io
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import PurePosixPath
from typing import IO, Any

import fsspec
import pyarrow
import pyarrow.parquet

from runtime.errors import InputError

csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True, slots=True)
class Row:
    place: str  # "line 7" or "row 7", for messages.
    values: dict[str, Any]


class RowError(Exception):
    def __init__(self, place: str, problem: str) -> None:
        self.place, self.problem = place, problem

    def in_file(self, name: str) -> InputError:
        return InputError(f"{name}, {self.place}: {self.problem}")


Records = Iterator[tuple[str, Any]]


def read_rows(url: str, name: str) -> Iterator[Row]:
    """`name` is the file's name as its owner knows it. Its ending picks the format."""
    reader = reader_for(name)
    try:
        filesystem, path = fsspec.core.url_to_fs(url)
        with filesystem.open(path, "rb") as file:
            for place, values in reader(file):
                if not isinstance(values, dict):
                    raise RowError(place, f"expected an object with named fields, got {values!r:.60}.")
                yield Row(place, values)
    except RowError as error:
        raise error.in_file(name) from None
    except UnicodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except pyarrow.ArrowException as error:
        raise InputError(f"{name} is not a readable Parquet file: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {url}: {error.strerror or error}.") from None


def reader_for(name: str) -> Callable[[IO[bytes]], Records]:
    reader = READERS.get(PurePosixPath(name).suffix.lower())
    if reader is None:
        raise InputError(f"Cannot tell the format of {name}. Use a file that ends in one of {', '.join(READERS)}.")
    return reader


def as_text(file: IO[bytes], newline: str | None = None, errors: str = "strict") -> IO[str]:
    wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    file.seek(0)
    return io.TextIOWrapper(file, encoding="utf-16" if wide else "utf-8-sig", errors=errors, newline=newline)


def _json_lines(file: IO[bytes]) -> Records:
    for number, line in enumerate(as_text(file), start=1):
        if line.strip():
            try:
                yield f"line {number}", json.loads(line)
            except json.JSONDecodeError as error:
                problem = f"not valid JSON ({error.msg}, column {error.colno}). Each line must be one JSON object."
                raise RowError(f"line {number}", problem) from None


def _json(file: IO[bytes]) -> Records:
    text = as_text(file)
    try:
        document = json.load(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise RowError(f"line {error.lineno}", f"not valid JSON ({error.msg}, column {error.colno}).") from None
        # The `datasets` library writes JSON Lines to files named .json.
        file.seek(0)
        yield from _json_lines(file)
        return
    match document:
        case {"data": list(rows)} | list(rows):
            yield from ((f"row {number}", row) for number, row in enumerate(rows, start=1))
        case _:
            yield "row 1", document


def _delimited(file: IO[bytes]) -> Records:
    text = as_text(file, newline="")
    head = []
    for line in text:
        head.append(line)
        if line.strip():
            break
    delimiter = max(",;\t", key="".join(head).count)
    # A file typed as "a, b" shows it in its header. In any other, a leading space is part of the value.
    spaced = f"{delimiter} " in "".join(head)
    records = csv.reader(chain(head, text), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    header: list[str] = []
    start = 1
    try:
        for cells in records:
            place, start = f"line {start}", records.line_num + 1
            if not any(cell.strip() for cell in cells):
                continue
            if not header:
                header = _header(cells, place)
            elif len(cells) != len(header):
                raise RowError(
                    place,
                    f"{len(cells)} values under a header of {len(header)}. The first line must name the columns, "
                    f"and a value that contains {delimiter!r} must be in double quotes.",
                )
            else:
                yield place, dict(zip(header, cells, strict=True))
    except csv.Error as error:
        raise RowError(f"line {start}", f"{error}. Check the double quotes in this row.") from None


def _header(cells: list[str], place: str) -> list[str]:
    names = [cell.strip() or f"column {number}" for number, cell in enumerate(cells, start=1)]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise RowError(place, f"two columns are named '{repeated}'. Rename one.")
    return names


def _parquet(file: IO[bytes]) -> Records:
    batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=256)
    for number, row in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), start=1):
        yield f"row {number}", row


READERS = {".jsonl": _json_lines, ".json": _json, ".csv": _delimited, ".tsv": _delimited, ".parquet": _parquet}
