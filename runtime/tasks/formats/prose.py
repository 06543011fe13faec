"""Reads text files as documents: a book, a page of notes, or a repository's source files."""

import codecs
import re
from collections.abc import Iterator
from typing import IO

from runtime.tasks.formats.text import check_decoded, open_text
from runtime.tasks.rows import MIB, Records, Request

TEXT = "text"
# A tokenizer needs about a hundred times a text's size in memory, so a larger file becomes several documents.
LONGEST_DOCUMENT = 4 * MIB
# Corpora that are published as one file, such as TinyStories, have this line between their documents.
SEPARATOR = "<|endoftext|>"
SAMPLE_BYTES = 8192
# Only these show that a file is in UTF-16 or UTF-32. A guess at its encoding takes some bytecode for that too.
BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
LINE_END = re.compile(r"\r\n?")


def is_text(file: IO[bytes]) -> bool:
    """Says whether a file holds text. As for git, a zero byte shows that it does not, unless it is in UTF-16 or 32."""
    start = file.read(SAMPLE_BYTES)
    file.seek(0)
    if start.startswith(b"%PDF"):
        return False
    return b"\0" not in start or start.startswith(BYTE_ORDER_MARKS)


def read_prose(file: IO[bytes], name: str, request: Request) -> Records:
    """Yields the documents of a text file, with Unix line ends. Their `id` is `name`, then `name:LINE`."""
    with open_text(file, request) as text:
        for line, document in _documents(text):
            identity = name if line == 1 else f"{name}:{line}"
            yield f"line {line}", {"id": identity, TEXT: LINE_END.sub("\n", document)}


def _documents(text: IO[str]) -> Iterator[tuple[int, str]]:
    """Yields each document after the number of its first line."""
    lines: list[str] = []
    first, size = 1, 0
    for number, line in enumerate(iter(lambda: text.readline(LONGEST_DOCUMENT), ""), start=1):
        check_decoded(line, f"line {number}")
        is_separator = line.rstrip() == SEPARATOR
        if not is_separator:
            lines.append(line)
            size += len(line)
        if is_separator or size >= LONGEST_DOCUMENT:
            yield first, "".join(lines)
            lines, first, size = [], number + 1, 0
    if lines:
        yield first, "".join(lines)
