"""`rollhouse synthesize repo` on projects that are laid out, saved and tested in other ways than the plainest."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.images import local_image
from tests.support.repositories import PRICE_TESTS, PRICES, commit, write_files
from tests.support.synthesis import lines, rewards, synthesize

pytestmark = pytest.mark.slow
PLAIN = {"shop/__init__.py": "", "shop/prices.py": PRICES, "tests/test_prices.py": PRICE_TESTS}
ONE_REMOVAL = ("--route", "removed", "--count", 1, "--held-out", 0)
FLAKY = "import os\n\n\ndef test_luck():\n    assert os.environ.get('PYTHONHASHSEED') == '0'\n"


def with_prices(content):
    return PLAIN | {"shop/prices.py": content}


@pytest.mark.parametrize(
    ("files", "more"),
    [
        pytest.param(with_prices(f"\ufeff{PRICES}".replace("\n", "\r\n")), (), id="saved on Windows"),
        pytest.param(with_prices(PRICES.rstrip()) | {".gitattributes": "* text eol=crlf\n"}, (), id="git's line ends"),
        pytest.param({name.replace("shop/", "src/shop/"): text for name, text in PLAIN.items()}, (), id="src"),
        pytest.param(
            {"café shop/prices.py": PRICES, "café shop/test_all.py": PRICE_TESTS.replace("shop.", "")},
            (),
            id="a space and an accent",
        ),
        pytest.param(PLAIN | {"check.sh": "python -m pytest -q\n"}, ("--test-command", "sh check.sh"), id="a script"),
        pytest.param(
            PLAIN | {"shop/__init__.py": "from shop._version import version\n"},
            ("--setup-command", "echo 'version = 0' > shop/_version.py"),
            id="a built file",
        ),
    ],
)
def test_the_reference_of_its_task_passes(tmp_path, files, more):
    commit(tmp_path / "my project", "Start", files)
    synthesize(tmp_path / "my project", tmp_path / "out", *ONE_REMOVAL, *more)
    assert rewards(tmp_path / "out", "--references") == [1]


def test_a_flaky_test_and_a_failing_one_decide_nothing(tmp_path):
    unreliable = f"{PRICE_TESTS}\n\n{FLAKY}\n\ndef test_broken():\n    assert False\n"
    write_files(tmp_path / "shop", PLAIN | {"tests/test_prices.py": unreliable})
    said = synthesize(tmp_path / "shop", tmp_path / "out", *ONE_REMOVAL)
    [row] = lines(tmp_path / "out")
    named = {name.partition("::")[2] for name in row["FAIL_TO_PASS"] + row["PASS_TO_PASS"]}
    assert named == {"test_total", "test_discount", "test_afford"}
    assert "such as tests/test_prices.py::test_luck" in said
    assert "such as tests/test_prices.py::test_broken" in said


def test_an_installed_copy_in_a_mounted_environment_neither_passes_the_tests_nor_leaks(tmp_path):
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    site = tmp_path / "venv/lib" / version / "site-packages"
    write_files(site, {"shop/__init__.py": "", "shop/prices.py": PRICES, "needed.py": ""})
    write_files(site, {"pytest.pth": str(Path(pytest.__file__).parents[1])})
    python = Path(sys.executable).resolve()
    write_files(tmp_path / "venv", {"pyvenv.cfg": f"home = {python.parent}\n", "bin/activate": ""})
    (tmp_path / "venv/bin/python").symlink_to(python)
    commit(tmp_path / "shop", "Start", with_prices(f"import needed\n{PRICES}"))
    mounted = ("--mount", tmp_path / "venv", "--test-command", f"{tmp_path}/venv/bin/python -m pytest")
    synthesize(tmp_path / "shop", tmp_path / "out", *ONE_REMOVAL, *mounted)
    assert lines(tmp_path / "out", "dropped") == []
    assert rewards(tmp_path / "out", "--references") == [1]


def test_a_larger_count_adds_to_the_tasks(tmp_path):
    commit(tmp_path / "shop", "Start", PLAIN)
    synthesize(tmp_path / "shop", tmp_path / "out", *ONE_REMOVAL)
    [first] = lines(tmp_path / "out")
    synthesize(tmp_path / "shop", tmp_path / "out", *ONE_REMOVAL, "--count", 2)
    again, second = lines(tmp_path / "out")
    assert again == first
    assert second["id"] != first["id"]


def test_the_tests_run_in_an_image(tmp_path):
    in_the_image = "import os\nassert os.path.exists('/made-for-the-test')\n"
    commit(tmp_path / "shop", "Start", with_prices(in_the_image + PRICES))
    modules = Path(os.__file__).with_name("lib-dynload").glob("*.so")
    programs = {f"bin/{name}": shutil.which(name) for name in ("date", "touch", "sort", "cut", "tr", "xargs")}
    with local_image(tmp_path, {"made-for-the-test": ""}, programs, [sys.executable, *modules]) as image:
        with_python = ("--image", image, "--mount", sys.prefix, "--mount", sys.base_prefix)
        command = ("--test-command", f"{sys.executable} -m pytest")
        synthesize(tmp_path / "shop", tmp_path / "out", *ONE_REMOVAL, *with_python, *command)
        assert rewards(tmp_path / "out", "--references") == [1]
