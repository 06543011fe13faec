"""What is known of Python and pytest: functions, the bugs that fit them, and the commands that run the tests."""

import ast
import codecs
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from runtime.environments.code.results import read_results
from runtime.synthesis.code.language import Selection, apply_edits
from runtime.synthesis.code.python.functions import functions_of
from runtime.synthesis.code.python.language import Python
from runtime.synthesis.code.python.runner import Pytest
from runtime.synthesis.code.snapshots import File
from tests.support.repositories import PRICES, write_files

SAVED_AS = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
}


def damaged_trees(content):
    edits = (edit for each in functions_of("a.py", content) for edit in (each.removal, *each.bugs) if edit)
    return [ast.dump(ast.parse(apply_edits(content, [edit]))) for edit in edits]


def snapshot(*paths):
    return dict.fromkeys(paths, File(b""))


@pytest.mark.parametrize("module", ["bisect", "fnmatch", "colorsys"])
def test_every_edit_of_real_code_still_parses_and_changes_it(module):
    content = Path(__import__(module).__file__).read_bytes()
    trees = damaged_trees(content)
    assert len(trees) > 30
    assert ast.dump(ast.parse(content)) not in trees


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_gives_the_same_bugs_however_it_was_saved(form):
    text = f'def greet(name): return "héllo 世界" + name\n\n\n{PRICES}'
    assert damaged_trees(SAVED_AS[form](text)) == damaged_trees(text.encode())


def test_a_removed_body_takes_its_comments_and_leaves_the_documentation():
    content = (
        b"class Cart:\n    @property\n    def size(self):\n"
        b'        """How many."""\n        # Count them.\n        return len(self.items)\n        # Or sum.\n\n'
        b"    # About the next.\n    def other(self):\n        pass\n"
    )
    size, other = functions_of("a.py", content)
    assert (size.full_name, size.heading) == ("a.py::Cart.size", '@property\ndef size(self):\n    """How many."""')
    assert apply_edits(content, [size.removal]) == content.replace(
        b"# Count them.\n        return len(self.items)\n        # Or sum.", b"raise NotImplementedError"
    )
    assert other.removal is None


@pytest.mark.parametrize("content", [b"print 'two'\n", b"def f(:\n", b"\0"])
def test_a_file_that_is_not_python_3_has_no_functions(content):
    assert functions_of("a.py", content) == []


def test_the_projects_packages_are_named_in_any_layout():
    assert Python().packages(snapshot("shop/__init__.py", "shop/a.py", "b.py", "setup.py", "tests/__init__.py")) == [
        "b",
        "shop",
    ]
    assert Python().packages(snapshot("src/shop/__init__.py", "test_shop.py")) == ["shop"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["{pytest}", "{pytest} -x -q tests", "sh run.sh", "{pytest} && echo done"])
def test_the_grader_hears_of_every_wanted_test_however_pytest_is_started(tmp_path, command):
    start = f"{shlex.quote(sys.executable)} -m pytest"
    files = {
        "pytest.ini": "[pytest]\naddopts = --cov=shop\n",
        "run.sh": start,
        "conftest.py": "def pytest_ignore_collect(): return False\n",
        "src/shop.py": "",
        "tests/test_a.py": "import shop\ndef test_1(): assert False\ndef test_2(): pass\ndef test_flaky(): pass\n",
        "tests/slow ones/test_b.py": "def test_3(): pass\n",
    }
    write_files(tmp_path, files)
    runner = Pytest(command.format(pytest=start), loads_plugins=False, takes_addopts=False)
    selection = Selection(["tests/test_a.py"], ["tests/slow ones/test_b.py"], ["tests/test_a.py::test_flaky"])
    line = runner.for_the_grader(snapshot(*files), selection)
    done = subprocess.run(["sh", "-c", line], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert read_results(done.stdout) == {"tests/test_a.py::test_1": False, "tests/test_a.py::test_2": True}
