"""Files and folders that are read as plain documents."""

import gzip
import json
import py_compile
import shutil

import pytest

from runtime.errors import InputError
from runtime.spec.sources import Columns, Reading
from runtime.tasks.mapping import read_tasks
from runtime.tasks.sending import as_parcel

TEXT = "Déjà vu, “once” more.\n  Indented.\n"
DOCUMENTS = Reading(form="documents")


def read(path, notes=None, reading=DOCUMENTS):
    tasks = read_tasks(str(path), path.name, Columns(), reading, ([] if notes is None else notes).append)
    return {task.id: task.messages[0]["content"] for task in tasks}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", TEXT.encode()),
        ("a.md", TEXT.encode("utf-8-sig")),
        ("a.txt", TEXT.encode("utf-16")),
        ("a.txt", TEXT.replace("\n", "\r\n").encode()),
        ("a.txt.gz", gzip.compress(TEXT.encode())),
        ("a.jsonl", json.dumps({"url": "x", "text": TEXT}).encode()),
        ("a.csv", f'title,content\nx,"{TEXT}"\n'.encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_document_is_the_same_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert list(read(tmp_path / name).values()) == [TEXT]


def test_a_line_that_ends_a_text_parts_documents(tmp_path):
    (tmp_path / "a.txt").write_text("One.\n<|endoftext|>\n\n<|endoftext|>\nTwo.\n")
    assert read(tmp_path / "a.txt") == {"a.txt": "One.\n", "a.txt:5": "Two.\n"}


def test_a_repository_gives_its_text_files_here_zipped_and_uploaded(tmp_path):
    files = {"README.md": "Read me.", "src/a.py": "a = 1", "tests/test_a.py": "assert a", "package.json": "{}"}
    for name, text in (files | {".env": "SECRET=1", "logo.png": "\0PNG"}).items():
        (tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repo" / name).write_text(text)
    shutil.make_archive(str(tmp_path / "repo"), "zip", tmp_path / "repo")

    assert read(tmp_path / "repo", notes := []) == read(tmp_path / "repo.zip") == files
    assert "logo.png" in " ".join(notes)
    with as_parcel(str(tmp_path / "repo"), DOCUMENTS, print) as parcel:
        assert read(parcel.file, reading=parcel.reading) == files


def test_bytecode_is_not_taken_for_utf_16(tmp_path):
    (tmp_path / "__init__.py").touch()
    (tmp_path / "a.py").write_text("a = 1")
    recorded = "/usr/local/lib/python3.11/site-packages/email/mime/__init__.py"
    undated = py_compile.PycInvalidationMode.CHECKED_HASH
    py_compile.compile(tmp_path / "__init__.py", tmp_path / "__init__.pyc", recorded, invalidation_mode=undated)
    assert read(tmp_path) == {"a.py": "a = 1"}


def test_ascii_with_a_page_break_is_not_taken_for_a_code_page(tmp_path):
    (tmp_path / "a.txt").write_text("a\fb\n")
    assert (read(tmp_path / "a.txt", notes := []), notes) == ({"a.txt": "a\fb\n"}, [])


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.pdf", b"%PDF-1.7", "holds no plain text"),
        ("a.txt", b" \n", "has no text"),
        ("a.jsonl", b'{"title": "x", "words": "y"}', "Cannot tell which column"),
        ("a.jsonl", b'{"content": [{"role": "user"}]}', "is not text"),
    ],
)
def test_a_file_with_no_document_is_refused_by_name(tmp_path, name, content, problem):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=problem) as error:
        read(tmp_path / name)
    assert name in str(error.value)
