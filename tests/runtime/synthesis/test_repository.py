"""Reading a repository, and the patches and archives that are made from its files."""

import pytest

from runtime.errors import InputError
from runtime.synthesis.code.grouping import groups_of
from runtime.synthesis.code.licences import licence_of
from runtime.synthesis.code.repository import Repository, Unreadable
from runtime.synthesis.code.snapshots import PROGRAM, File, patch_between, write_archive
from tests.support.repositories import MIT, commit, git, write_files

CHANGES = {
    "a line": ({"a.py": File(b"x\ny\n")}, {"a.py": File(b"x\nz\n")}),
    "crlf": ({"a.py": File(b"x\r\ny\r\n")}, {"a.py": File(b"x\r\nz\r\n")}),
    "no last newline": ({"a.py": File(b"x\ny")}, {"a.py": File(b"x\nz")}),
    "a form feed": ({"a.py": File(b"x\x0c1\ny\n")}, {"a.py": File(b"x\x0c1\nz\n")}),
    "a new file": ({}, {"b/c.py": File(b"x\n", PROGRAM)}),
    "an empty new file": ({}, {"b/__init__.py": File(b"")}),
    "a file less": ({"a.py": File(b"x\n")}, {}),
    "a mode": ({"a.py": File(b"x\n")}, {"a.py": File(b"x\n", PROGRAM)}),
    "an odd name": ({"my café/a b.py": File(b"x\n")}, {"my café/a b.py": File(b"y\n")}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_git_applies_each_kind_of_patch(tmp_path, change):
    before, after = (files | {"kept": File(b"")} for files in CHANGES[change])
    write_files(tmp_path, {path: file.content for path, file in before.items()})
    git(tmp_path, "apply", input=patch_between(before, after).encode())
    assert Repository(tmp_path).files == after


def test_only_what_is_committed_in_the_folder_is_read(tmp_path):
    commit(tmp_path, "Start", {"lib/a.py": "1", "other.py": "1"})
    inside = commit(tmp_path, "Change both\n\nWhy.", {"lib/a.py": "2", "other.py": "2"})
    commit(tmp_path, "Change the other", {"other.py": "3"})
    write_files(tmp_path, {"lib/a.py": "not committed", "lib/secret": ""})
    repository = Repository(tmp_path / "lib")
    assert repository.files == {"a.py": File(b"2")}
    assert [(each.id, each.paths) for each in repository.commits()] == [(inside, ["a.py"])]
    assert repository.message_of(inside) == "Change both\n\nWhy."


def test_a_plain_folder_is_read_without_what_tools_left_in_it(tmp_path):
    write_files(tmp_path, {"a.py": "1", ".venv/b.py": "", "__pycache__/a.pyc": "", ".env": "KEY=1"})
    repository = Repository(tmp_path)
    assert (list(repository.files), repository.commits()) == (["a.py"], [])


def test_reading_runs_none_of_the_repositorys_own_programs(tmp_path):
    commit(tmp_path, "Start", {".gitattributes": "* diff=own filter=own\n", "a.py": "1"})
    latest = commit(tmp_path, "Change", {"a.py": "2"})
    for setting in ("core.fsmonitor", "core.pager", "diff.external", "diff.own.textconv", "filter.own.smudge"):
        git(tmp_path, "config", setting, f"touch {tmp_path}/ran #")
    repository = Repository(tmp_path)
    assert (len(repository.commits()), repository.message_of(latest)) == (1, "Change")
    assert not (tmp_path / "ran").exists()


def test_a_partial_clone_fetches_nothing(tmp_path):
    first = commit(tmp_path / "whole", "Start", {"a.py": "1"})
    commit(tmp_path / "whole", "Change", {"a.py": "2"})
    git(tmp_path / "whole", "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", "-c", "protocol.file.allow=always", f"file://{tmp_path}/whole", "part")
    with pytest.raises(Unreadable):
        Repository(tmp_path / "part").files_at(first)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no files"):
        Repository(tmp_path)


def test_the_same_files_give_the_same_archive(tmp_path):
    files = {"a": File(b"1"), "b": File(b"2")}
    (tmp_path / "again").mkdir()
    name = write_archive(files, tmp_path)
    assert write_archive(dict(reversed(files.items())), tmp_path / "again") == name
    assert (tmp_path / name).read_bytes() == (tmp_path / "again" / name).read_bytes()


@pytest.mark.parametrize(
    ("files", "licence"),
    [
        ({"LICENSE.txt": MIT.replace(" ", "\n ")}, "MIT"),
        ({"LICENSE-APACHE": "Apache License\nVersion 2.0", "LICENSE-MIT": MIT}, "Apache-2.0, MIT"),
        ({"COPYING": "Ask first."}, "see COPYING"),
        ({"vendored/LICENSE": MIT}, "unknown"),
    ],
)
def test_the_licence_is_named(files, licence):
    assert licence_of({path: File(text.encode()) for path, text in files.items()}) == licence


def test_tasks_that_share_a_subject_through_others_are_one_group():
    assert groups_of([["f"], ["g"], ["h"], ["g", "f"], [], ["h"]]) == [0, 0, 2, 0, 4, 2]
