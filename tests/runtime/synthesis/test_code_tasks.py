"""`rollhouse synthesize repo`, with real git, sandboxes and pytest."""

import json
import subprocess
import sys
import time

import pytest

from runtime.environments.code.environment import CodeEnvironment
from runtime.spec.base import validate
from runtime.spec.sources import EnvironmentSpec
from runtime.spec.yaml_text import read_yaml
from runtime.synthesis.code import requested, statements
from runtime.tasks.task import Task
from tests.support.judges import registered_judge, shell_call
from tests.support.repositories import PRICES, commit, make_shop
from tests.support.synthesis import QUICKLY, lines, rewards, synthesize

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return make_shop(tmp_path_factory.mktemp("source") / "shop")


@pytest.fixture(scope="module")
def made(shop, tmp_path_factory):
    out = tmp_path_factory.mktemp("made")
    synthesize(shop, out, "--count", 4, "--held-out", 0.25)
    return out


def test_each_route_gives_a_task_that_records_where_it_came_from(made):
    rows = lines(made)
    assert [row["route"] for row in rows] == ["planted", "removed", "history", "joined"]
    assert {(row["origin"]["repository"], row["licence"]) for row in rows} == {("shop", "MIT")}
    planted, removed, history, joined = rows
    assert joined["origin"]["tasks"] == [planted["id"], removed["id"]]
    assert planted["split_group"] == removed["split_group"] == joined["split_group"] != history["split_group"]
    assert [(row["route"], row["reason"]) for row in lines(made, "dropped")] == [
        ("history", "No test fails without the solution")
    ]


def test_a_commit_becomes_its_fix_without_its_notes_or_its_people(made):
    history = lines(made)[2]
    assert history["FAIL_TO_PASS"] == ["tests/test_labels.py::test_spaces"]
    assert history["PASS_TO_PASS"] == ["tests/test_labels.py::test_capital"]
    assert "Drop the spaces" in history["problem_statement"]
    assert "Signed-off-by" not in history["problem_statement"]
    assert "CHANGES.md" not in history["patch"]


def test_grade_passes_each_reference_and_fails_doing_nothing(made, tmp_path):
    nothing = tmp_path / "nothing.jsonl"
    nothing.write_text("\n".join(json.dumps({"task": row["id"], "reply": "Done."}) for row in lines(made)))
    assert rewards(made, "--references") == [1] * 4
    assert rewards(made, "--replies", nothing) == [0] * 4


async def test_nothing_in_the_sandbox_shows_where_a_bug_was_planted(made):
    planted = lines(made)[0]
    source = read_yaml(made / "run.yaml", "the spec")["sources"][0]
    environment = CodeEnvironment(validate(EnvironmentSpec, source["environment"] | {"folder": str(made / "files")}))
    async with environment.open(environment.read(Task("t", [], extra=planted))) as sandbox:
        assert (await sandbox.run("git log -p --all; git diff; find . -name '*.orig' -o -name '*.pyc'")).stdout == ""
        assert len(set((await sandbox.run("find . -type f -printf '%T@\\n'")).stdout.split())) == 1
        assert (await sandbox.run(planted["test_command"])).exit_code == 1


def test_a_kill_half_way_and_a_resume_give_the_same_dataset(shop, made, tmp_path):
    arguments = ["--count", "4", "--held-out", "0.25"]
    start = [sys.executable, "-c", "from controlplane.cli import main; main()", "synthesize", "repo", shop]
    with subprocess.Popen([*start, "--out", tmp_path, *QUICKLY, *arguments]) as process:
        while not list(tmp_path.glob("journal/removed-*.json")):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    assert not (tmp_path / "tasks.jsonl").exists()
    synthesize(shop, tmp_path, *arguments)
    for path in [made / "tasks.jsonl", made / "dropped.jsonl", made / "run.yaml", *made.glob("files/*")]:
        assert (tmp_path / path.relative_to(made)).read_bytes() == path.read_bytes()


def test_a_task_whose_solution_lies_in_the_repository_is_dropped(tmp_path):
    copied = make_shop(tmp_path / "shop")
    commit(copied, "Keep a copy", {"notes/prices.txt": PRICES, "shop/labels.py": "label = lambda n: n.strip().title()"})
    said = synthesize(copied, tmp_path / "out", "--route", "removed", exit_code=1)
    assert "No task was made" in said
    assert all("notes/prices.txt" in row["detail"] for row in lines(tmp_path / "out", "dropped"))


def test_tests_that_cannot_run_are_shown_with_the_cure(tmp_path):
    commit(tmp_path / "r", "Start", {"a.py": "import absent\n", "test_a.py": "import a\n"})
    said = synthesize(tmp_path / "r", tmp_path / "out", exit_code=1)
    assert "A module is missing" in said
    assert "No module named 'absent'" in said


def test_a_test_file_that_cannot_be_imported_is_named(tmp_path):
    copied = make_shop(tmp_path / "shop")
    commit(copied, "Test the clock", {"tests/test_clock.py": "import absent\n"})
    said = synthesize(copied, tmp_path / "out", "--route", "removed", "--count", 1)
    assert "No test ran in 1 of the test files, such as tests/test_clock.py." in said


def test_a_folder_with_other_files_is_left_alone(shop, tmp_path):
    (tmp_path / "tasks.jsonl").write_text("mine")
    assert "already holds other files" in synthesize(shop, tmp_path, exit_code=1)
    assert (tmp_path / "tasks.jsonl").read_text() == "mine"


def scripted_model(write_issue=None, implement=None):
    """Its reviews go by words in the statement, and it finds no leak."""

    def answer(request):
        system, question = (message["content"] for message in request["messages"][:2])
        if system.startswith(statements.WRITE_ISSUE):
            return write_issue(request)
        if system.startswith(requested.IMPLEMENT):
            return implement(json.loads(question)["request"], request)
        if system.startswith(statements.REVIEW):
            statement = json.loads(question)["statement"]
            return {"reasons": "So.", "gives_away": "line 4" in statement, "is_enough": "vague" not in statement}
        return {"leaks": []}

    return answer


def test_a_statement_is_kept_only_if_it_gives_nothing_away_and_says_enough(shop, tmp_path, monkeypatch):
    bodies = iter(["prose", "prose", "quote", "quote", "Look at line 4.", "It is vague.", "The result is wrong."])

    def write_issue(request):
        body = next(bodies)
        fix = json.loads(request["messages"][1]["content"])["fix"]
        return {"prose": "Here is an issue!", "quote": {"title": "Bug", "body": fix}}.get(
            body, {"title": "Bug", "body": body}
        )

    with registered_judge(monkeypatch, scripted_model(write_issue)):
        synthesize(shop, tmp_path, "--judge", "j", "--route", "planted", "--count", 1)
    [row] = lines(tmp_path)
    assert row["problem_statement"].startswith("Bug\n\nThe result is wrong.\n")
    dropped = [row for row in lines(tmp_path, "dropped") if not row["reason"].startswith("No test fails")]
    assert [row["reason"] for row in dropped] == [
        "The model gave no usable answer",
        "The model gave no usable answer",
        "The statement gives the fix away",
        "The tests demand more than the statement asks",
    ]
    assert "quotes a line of the fix" in dropped[1]["detail"]


def test_with_a_statement_a_commits_tests_are_hidden(shop, tmp_path, monkeypatch):
    issue = {"title": "Spaces stay", "body": "The label of ' tea ' should be 'Tea'."}
    with registered_judge(monkeypatch, scripted_model(lambda request: issue)):
        synthesize(shop, tmp_path, "--judge", "j", "--route", "history", "--count", 1)
    [row] = lines(tmp_path)
    assert "test_spaces" in row["test_patch"]
    assert "test_spaces" not in row["problem_statement"]


def test_a_request_becomes_a_task_only_if_its_tests_and_solution_hold(shop, tmp_path, tmp_path_factory, monkeypatch):
    def new(path, text):
        return {"path": path, "old": "", "new": text}

    tests = new("tests/test_tax.py", "from shop.tax import tax\n\n\ndef test_tax():\n    assert tax(50) == 10\n")
    solution = new("shop/tax.py", "def tax(price):\n    return price / 5\n")
    right = {"tests": [tests], "solution": [solution], "interface": "`shop.tax.tax(price)`"}
    breaking = {"path": "shop/prices.py", "old": "+ shipping", "new": "- shipping"}
    wrong = {
        "leaves the repository": right | {"solution": [new("../tax.py", "")]},
        "edits what is not there": right | {"solution": [breaking | {"old": "absent"}]},
        "rewrites the tests": right | {"solution": [new("tests/conftest.py", "")]},
        "tests nothing": right | {"tests": [new("tests/test_tax.py", "def test_tax():\n    pass\n")]},
        "solves nothing": right | {"solution": [new("shop/tax.py", "def tax(price):\n    return price\n")]},
        "breaks the rest": right | {"solution": [solution, breaking]},
    }

    def implement(words, request):
        return wrong.get(words, right) if len(request["messages"]) > 2 else shell_call("ls shop")

    asked = [part for words in wrong for part in ("--request", words)]
    specification = tmp_path_factory.mktemp("notes") / "tax.txt"
    specification.write_bytes("\ufeffAdd a tax of a fifth.\r\n".encode())
    asked += ["--specification", specification]
    with registered_judge(monkeypatch, scripted_model(implement=implement)) as requests:
        synthesize(shop, tmp_path, "--judge", "j", "--route", "request", *asked)
    assert any("prices.py" in m["content"] for request in requests for m in request["messages"] if m["role"] == "tool")
    [row] = lines(tmp_path)
    assert row["problem_statement"].startswith("Add a tax of a fifth.\n\nUse this interface:\n\n`shop.tax.tax(price)`")
    assert (row["FAIL_TO_PASS"], len(row["PASS_TO_PASS"])) == (["tests/test_tax.py::test_tax"], 5)
    assert [row["reason"] for row in lines(tmp_path, "dropped")] == [
        *["The model gave no usable answer"] * 3,
        "No test fails without the solution",
        "The solution makes no failing test pass",
        "The solution breaks other tests",
    ]
