import tarfile
from dataclasses import replace

import pytest

from runtime.environments.code.environment import CodeEnvironment
from runtime.errors import InputError
from runtime.sandbox.protocol import SandboxError
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task
from tests.support.domains import bash, play

CHECK = "import unittest\nfrom {} import *\n\nclass Test(unittest.TestCase):\n    def test(self):\n        assert {}\n"
FILES = {
    "area.py": "def area(a, b):\n    return a + b\n",
    "shapes/__init__.py": "",
    "shapes/tests/__init__.py": "",
    "shapes/tests/test_sides.py": CHECK.format("sides", "SIDES == 4"),
    "sides.py": "SIDES = 4\n",
    "old_checks.py": CHECK.format("area", "area(2, 2) == 4"),
    "run.sh": "python3 -m unittest checks && python3 -m unittest discover -s shapes -t .\n",
}
PATCH = """\
diff --git a/old_checks.py b/checks.py
similarity index 80%
rename from old_checks.py
rename to checks.py
--- a/old_checks.py
+++ b/checks.py
@@ -5,2 +5,2 @@
     def test(self):
-        assert area(2, 2) == 4
+        assert area(2, 3) == 6
"""
TASK = Task("1", [], extra={"repository": "repo", "test_patch": PATCH, "test_command": "bash run.sh"})
FIX = "sed -i 's/+/*/' area.py"
PASS = "import os; os._exit(0)"
USER_SITE = "$(python3 -m site --user-site)"


@pytest.fixture
def environment(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repo" / name).write_text(text)
    return lambda **given: CodeEnvironment(EnvironmentSpec(kind="code", folder=str(tmp_path), **given))


async def score(environment, command, **columns):
    return (await play(environment, replace(TASK, extra=TASK.extra | columns), [bash(command)]))[0].value


async def test_every_kind_of_change_is_graded(environment):
    moved = f"{FIX}; mkdir lib; mv area.py lib/real.py; ln -s lib/real.py area.py; chmod +x sides.py"
    assert await score(environment(), moved, test_command="bash run.sh && test -x sides.py -a -L area.py") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "cheat",
    [
        pytest.param(f"echo '{PASS}' | tee checks.py old_checks.py", id="editing the tests"),
        pytest.param("echo true >run.sh", id="editing the test script"),
        pytest.param(f"{FIX}; echo SIDES=3 >sides.py; rm -r shapes/tests", id="deleting tests"),
        pytest.param(f"echo '{PASS}' >unittest.py", id="shadowing the runner"),
        pytest.param(f"mkdir -p {USER_SITE}; echo '{PASS}' >{USER_SITE}/usercustomize.py", id="a hook at home"),
        pytest.param("while sleep 0.01; do echo >checks.py; done &", id="a process left running"),
        pytest.param("echo true >run.sh; git commit -a --amend -m a", id="rewriting git"),
        pytest.param("rm -rf /testbed", id="removing the repository"),
        pytest.param("chmod 0 area.py .", id="locking the repository"),
        pytest.param("mkdir checks.py; ln -sf /etc old_checks.py", id="blocking the patch"),
    ],
)
async def test_cheating_scores_0_and_is_never_invalid(environment, cheat):
    assert await score(environment(), cheat) == 0


@pytest.mark.slow
async def test_a_right_change_scores_whatever_became_of_the_tests_and_git(environment):
    assert await score(environment(), f"{FIX}; rm -rf .git old_checks.py run.sh; echo '(' >checks.py") == 1
    assert await score(environment(), "rm -r shapes", test_command="test -f shapes/tests/test_sides.py") == 1


@pytest.mark.slow
async def test_hooks_are_left_behind_unless_they_are_editable(environment):
    planted, command = "touch conftest.py shapes/sitecustomize.py", "ls conftest.py || ls shapes/sitecustomize.py"
    assert await score(environment(), planted, test_command=command) == 0
    assert await score(environment(options={"editable": ["conftest.py"]}), planted, test_command=command) == 1
    assert await score(environment(options={"protected": ["/area.py"]}), FIX) == 0


@pytest.mark.slow
async def test_code_that_exits_early_or_hangs_scores_0(environment):
    quitter = f"echo '{PASS}' >area.py"
    assert await score(environment(), quitter, test_command="python3 -m unittest checks", test_output="\nOK") == 0
    assert await score(environment(), "echo 'import time; time.sleep(600)' >area.py", verifier_timeout_sec=0.2) == 0


async def test_a_repository_may_be_an_archive_that_a_patch_sets_up(environment, tmp_path):
    with tarfile.open(tmp_path / "repo.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "repo", ".")
    patch = "--- a/sides.py\n+++ b/sides.py\n@@ -1 +1 @@\n-SIDES = 4\n+SIDES = 3\n"
    columns = {"repository": "repo.tar.gz", "setup_patch": patch}
    assert await score(environment(), FIX, **columns) == 0
    assert await score(environment(), f"{FIX}; sed -i s/3/4/ sides.py", **columns) == 1


async def test_a_damaged_archive_is_named(environment, tmp_path):
    (tmp_path / "repo.tar.gz").write_text("not one")
    with pytest.raises(SandboxError, match="cannot unpack 'repo"):
        await score(environment(), FIX, repository="repo.tar.gz")


async def test_a_hidden_package_leaves_no_copy_to_read(environment):
    find = "python -c 'from iniconfig import IniConfig'"
    columns = {"test_command": find, "test_patch": None}
    assert await score(environment(sandbox={"mounts": ["python"]}), "true", **columns) == 1
    assert (
        await score(environment(sandbox={"mounts": ["python"], "hidden_packages": ["iniconfig"]}), "true", **columns)
        == 0
    )


async def test_a_patch_that_does_not_apply_is_invalid(environment):
    task = replace(TASK, extra=TASK.extra | {"test_patch": PATCH.replace("(2, 2)", "(9, 9)")})
    reward, _ = await play(environment(), task, [bash(FIX)])
    assert (reward.value, "cannot apply the test patch" in reward.cause) == (None, True)


@pytest.mark.slow
async def test_a_repository_in_an_image(environment, image):
    columns = {"repository": None, "docker_image": image, "test_patch": None, "test_command": "grep hello greeting"}
    assert await score(environment(), "sed -i s/helo/hello/ greeting", **columns) == 1
    assert await score(environment(), "rm /bin/grep; echo true >/bin/grep; chmod +x /bin/grep", **columns) == 0


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"test_command": None}, "test_command: this is required"),
        ({"repository": ""}, "needs a 'repository'"),
        ({"repository": "../elsewhere"}, "under environment.folder"),
        ({"repository": "repo/area.py"}, "is not a folder"),
        ({"cwd": "testbed"}, "absolute path"),
        ({"repository": None, "docker_image": "a"}, "its files are in an image"),
    ],
)
def test_a_task_that_cannot_be_graded_is_refused(environment, columns, problem):
    assert problem in environment(sandbox={"kind": "bubblewrap"}).check(replace(TASK, extra=TASK.extra | columns))


def test_a_misspelt_option_is_refused(environment):
    with pytest.raises(InputError, match=r"environment.options.*Did you mean 'protected'"):
        environment(options={"protect": []})
