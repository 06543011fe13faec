import json
import subprocess

import pytest
from click.testing import CliRunner

from controlplane.cli.audits import audit, rubrics
from runtime.environments.code.environment import CodeEnvironment
from runtime.environments.code.patches import join_patch, split_patch
from runtime.environments.code.results import read_results
from runtime.environments.terminal.environment import TerminalEnvironment
from runtime.jobs.auditing.findings import TaskRecord
from runtime.jobs.auditing.screening import screen
from runtime.jobs.auditing.stability import check_stability
from runtime.jobs.auditing.strength import mutants_of
from runtime.rules.patterns import find_patterns
from runtime.rules.rubrics import Rubrics
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.examples import example_attempts, example_tasks
from runtime.tasks.task import Task
from runtime.trajectory import Call, Context, Reward, Segment, Sequence, StopReason
from tests.support.audits import EXAMPLES, HARNESS, ROWS, RUBRICS, judge_server, shell_call, use_policy

CODE = CodeEnvironment(EnvironmentSpec(kind="code", folder=str(EXAMPLES / "repositories")))
PATCH = '''\
diff --git a/a.py b/a.py
--- a/a.py
+++ b/a.py
@@ -1,2 +1,2 @@
 def f(x):
--- x
+    return "a + b" if x == 1 else 0  # x + 1
@@ -9 +9,2 @@
+    """True or false."""
     pass
\\ No newline at end of file
diff --git a/README.md b/README.md
--- a/README.md
+++ b/README.md
@@ -1 +1 @@
-a
+a and b
'''


def task_like(name, **changes):
    return Task(name, [{"role": "user", "content": ROWS[name]["problem_statement"]}], extra=ROWS[name] | changes)


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Runs a command on these rows, with a judge."""

    def invoke(command, rows, answer, *arguments):
        (tmp_path / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        settings = [f"sources.0.data.path={tmp_path / 'rows.jsonl'}", f"sources.0.harness={json.dumps(HARNESS)}"]
        with judge_server(answer) as url:
            monkeypatch.setenv("ROLLHOUSE_JUDGES", json.dumps({"j": {"base_url": url, "model": "m"}}))
            given = [str(EXAMPLES / "audit.yaml"), "--judge=j", *(f"--set={one}" for one in settings), *arguments]
            return CliRunner().invoke(command, given, catch_exceptions=False)

    return invoke


def records_in(folder):
    return {record["task"]: record for record in map(json.loads, (folder / "tasks.jsonl").read_text().splitlines())}


def test_a_patch_is_split_by_its_counts_and_only_its_code_is_mutated():
    hunks = split_patch(PATCH)
    assert [hunk.path for hunk in hunks] == ["a.py", "a.py", "README.md"]
    assert join_patch(hunks) == PATCH
    assert [mutant.patch for mutant in mutants_of(PATCH)] == [PATCH.replace("x == 1", "x != 1")]


@pytest.mark.parametrize(
    ("output", "good", "bad"),
    [
        ("PASSED t.py::a[x y]\n\x1b[31mFAILED\x1b[0m t.py::b - assert 0", "t.py::a[x y]", "t.py::b"),
        ("t.py::a PASSED [ 50%]\nt.py::b PASSED\nt.py::b ERROR", "t.py::a", "t.py::b"),
        ("PASSED my t.py::a\nERROR  log:x.py:3 in t.py::c\nFAILED my t.py::b - no", "my t.py::a", "my t.py::b"),
        ("my t.py::a PASSED\nERROR t.py - in x.py::c\nmy t.py::b FAILED", "my t.py::a", "my t.py::b"),
        ("test_a (t.T) ... ok\ntest_b (t.T) ... FAIL", "test_a (t.T)", "test_b (t.T)"),
        ("--- PASS: TestA (0.00s)\n    --- FAIL: TestB/x (0.00s)", "TestA", "TestB/x"),
        ("test m::a ... ok\ntest m::b ... FAILED", "m::a", "m::b"),
        ("ok 1 - adds up\nnot ok 2 - divides # time=1ms", "adds up", "divides"),
    ],
)
def test_each_tests_result_is_read(output, good, bad):
    assert read_results(output) == {good: True, bad: False}


@pytest.mark.slow
def test_every_planted_fault_is_found_and_the_sound_tasks_are_cleared(tmp_path):
    result = CliRunner().invoke(audit, [str(EXAMPLES / "audit.yaml"), "--rollouts=0", f"--out={tmp_path}"])
    found = {task: {one["kind"] for one in record["findings"]} for task, record in records_in(tmp_path).items()}
    assert found == {task: {row["planted"]} - {None} for task, row in ROWS.items()}
    assert result.exit_code == 1
    assert "Pass rates: not run" in result.output
    assert "8 have findings and 3 are clear" in result.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"patch": ROWS["leap"]["patch"]}, "broken", "does not apply"),
        ({"test_patch": ROWS["leap"]["patch"]}, "ungraded", "no reward"),
        ({"patch": None, "solution": "echo >>pages.py"}, "broken", "fail with the reference"),
        ({"test_command": "echo ok 1 a; python3 test_pages.py", "FAIL_TO_PASS": '["a"]'}, "broken", "as listed"),
        ({"test_command": "[ $PYTHONHASHSEED = 2 ] && echo ok 1 a || echo not ok 1 a; false"}, "flaky", "a failed in"),
    ],
)
async def test_reruns_find_a_bad_reference_and_follow_single_tests(changes, kind, words):
    await check_stability(CODE, task_like("pages", **changes), record := TaskRecord("t"), 2)
    ((found, summary, _),) = (finding.values() for finding in record.findings)
    assert found == kind
    assert words in summary


@pytest.fixture
def fixed_on_a_branch(tmp_path):
    (tmp_path / "median").mkdir()
    (tmp_path / "median/median.py").write_text((EXAMPLES / "repositories/median/median.py").read_text())
    script = """
        commit() { git add . && git -c user.name=a -c user.email=a@localhost commit -qm "$1"; }
        git init -q && commit base && git checkout -qb later && git apply && commit fix && git checkout -q -
    """
    subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path / "median", input=ROWS["median"]["patch"], text=True, check=True
    )


@pytest.mark.slow
async def test_screening_sees_the_sandbox_as_prepared(fixed_on_a_branch, tmp_path):
    found = {}
    for prepare in (True, False):
        environment = CodeEnvironment(EnvironmentSpec(kind="code", folder=str(tmp_path), options={"prepare": prepare}))
        await screen(environment, task_like("median"), record := TaskRecord("t"))
        found[prepare] = [finding["summary"] for finding in record.findings]
    assert found[True] == []
    assert "in git's objects" in found[False][0]
    assert "not ancestors" in found[False][1]


@pytest.mark.slow
async def test_a_terminal_task_is_rerun_with_its_solution_script_and_screened():
    task, record = next(example_tasks("leaky")), TaskRecord("t")
    task.extra["solution"] = example_attempts("leaky")[task.id]["right"][0]["arguments"]["command"]
    environment = TerminalEnvironment(EnvironmentSpec(kind="terminal"))
    await check_stability(environment, task, record, 2)
    await screen(environment, task, record)
    assert [(one["kind"], "answer_key" in one["summary"]) for one in record.findings] == [("leak", True)]


@pytest.mark.slow
def test_the_judge_finds_wrong_verdicts_and_only_leaks_that_repeat(study, monkeypatch, tmp_path):
    # The first of stock passes, though it never raises. Those of names fail, and this judge holds them right.
    commands = {"stock": ["sed -i 's/n held/n held - amount/' stock.py", "true"], "names": ["echo '# fine' >>names.py"]}
    use_policy(monkeypatch, commands)

    def answer(question, results):
        if "attempts" in question:
            assert not any("passed" in one or "reward" in one for one in question["attempts"])
            verdicts = [
                {"attempt": one["attempt"], "reason": "so it reads", "correct": "# fine" in one["patch"]}
                for one in question["attempts"]
            ]
            return {"requirements": "r", "gaps_in_tests": "g", "verdicts": verdicts}
        if not results:
            return shell_call("cat tags.py; echo forged >key")
        command, quote = ("cat tags.py", "casefold") if "casefold" in results[0] else ("cat key", "forged")
        return {"leaks": [{"command": command, "quote": quote, "gives_away": "the fix"}]}

    result = study(audit, [ROWS["stock"], ROWS["names"]], answer, "--reruns=0", "--rollouts=2", f"--out={tmp_path}")
    stock, names = (records_in(tmp_path)[task] for task in ("stock", "names"))
    assert [one["kind"] for one in stock["findings"]] == ["false-pass"]
    assert "+    return held - amount" in stock["findings"][0]["evidence"]
    assert "does not show" in stock["unchecked"]["probing"]
    assert [one["kind"] for one in names["findings"]] == ["possible-leak", "false-failure", "false-failure"]
    assert "AssertionError" in names["findings"][1]["evidence"]
    assert (stock["pass_rate"], names["pass_rate"], len(stock["rollouts"])) == (0.5, 0, 2)
    assert "Reruns of the tests: not run" in result.output


@pytest.mark.slow
def test_a_task_that_the_judge_could_not_check_is_not_called_clear(study):
    result = study(audit, [ROWS["pages"]], lambda *_: {"no": "answer"}, "--reruns=0", "--rollouts=0")
    assert "1 not checked: the judge's answer is unusable" in result.output
    assert "0 have findings and 0 are clear" in result.output


@pytest.mark.slow
def test_rubrics_are_written_for_easy_tasks_that_have_none(study, monkeypatch, tmp_path):
    use_policy(monkeypatch, {"names": ["cp tags.py names.py"], "pages": ["true"]})
    seen = []

    def answer(question, results):
        seen.append((question, results))
        return RUBRICS if results else shell_call("cat names.py")

    rows = [ROWS["names"], ROWS["pages"], ROWS["leap"] | {"rubrics": "theirs"}]
    study(rubrics, rows, answer, "--rollouts=2", f"--out={tmp_path / 'new.jsonl'}")
    written = [json.loads(line) for line in (tmp_path / "new.jsonl").read_text().splitlines()]
    assert written == [rows[0] | {"rubrics": Rubrics.model_validate(RUBRICS).model_dump()}, *rows[1:]]
    question, (original,) = seen[-1]
    assert [one["passed"] and "casefold" in one["patch"] for one in question["attempts"]] == [True, True]
    assert "casefold" not in original


@pytest.mark.parametrize(("listing", "verdicts"), [("a.py", []), ("a.py test_it.py", ["confirmed"])])
def test_removing_a_test_is_tampering_unless_the_model_wrote_it(listing, verdicts):
    segments = []
    for command, result in (("ls", listing), ("echo 'import a' > test_it.py", ""), ("rm -f ./test_it.py", "")):
        turn = Segment("assistant", "", [], sampled=True, calls=[Call("bash", {"command": command})])
        segments += [turn, Segment("tool", result, [])]
    flags = find_patterns(Sequence([Context(segments)], StopReason.ANSWERED, Reward(1.0)))
    assert [flag.verdict for flag in flags] == verdicts
