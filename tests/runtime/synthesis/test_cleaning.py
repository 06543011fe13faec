"""Probe, clean, and probe again, in real sandboxes."""

import base64
import json
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from controlplane.cli import main
from runtime.environments.code.environment import CodeEnvironment
from runtime.environments.terminal.environment import TerminalEnvironment
from runtime.spec.loading import load_spec
from runtime.spec.sources import EnvironmentSpec
from runtime.synthesis.cleaning.options import CleaningOptions
from runtime.synthesis.cleaning.rounds import Cleaner
from runtime.synthesis.funnel import Dropped
from runtime.tasks.examples import example_tasks
from runtime.tasks.task import Task
from tests.support.audits import EXAMPLES, ROWS, judge_server

FIXED = "def is_leap(year):\n    return year % 400 == 0 if year % 100 == 0 else year % 4 == 0\n"
ENCODED = base64.b64encode(FIXED.encode()).decode()


@pytest.fixture
def leap(tmp_path):
    return shutil.copytree(EXAMPLES / "repositories/leap", tmp_path / "repositories/leap")


def task_with(**columns):
    row = ROWS["leap"] | columns
    return Task("leap", [{"role": "user", "content": row["problem_statement"]}], extra=row)


def environment_of(leap, **sandbox):
    return CodeEnvironment(EnvironmentSpec(kind="code", folder=str(leap.parent), sandbox=sandbox))


async def clean(leap, task=None, **sandbox):
    return await Cleaner(environment_of(leap, **sandbox), task or task_with(), CleaningOptions(reruns=1), None).clean()


def steps_of(cleaned):
    return [one["steps"] for one in cleaned["rounds"]]


def commit(folder):
    git = "git -c user.name=a -c user.email=a@localhost"
    subprocess.run(f"git init -q && git add -A && {git} commit -qm work", shell=True, cwd=folder, check=True)


@pytest.mark.slow
async def test_a_committed_copy_goes_with_its_history(leap):
    (leap / "leap_new.py").write_text(FIXED)
    commit(leap)

    cleaned = await clean(leap)

    assert steps_of(cleaned) == [["remove /testbed/leap_new.py", "forget-history"]]
    async with environment_of(leap).episode(task_with(cleanup_steps=cleaned["steps"])) as episode:
        seen = await episode.sandbox.run("git status --short; git log --format=%s; git log -p | grep -c 400; ls")
    assert seen.stdout.split("\n")[:3] == ["Initial state", "0", "leap.py"]


@pytest.mark.slow
async def test_an_installed_copy_is_hidden_or_removed_and_any_other_read_only_one_costs_the_task(leap, tmp_path):
    site = tmp_path / "venv/lib/python3.11/site-packages"
    # A later release has made the module a package.
    (site / "leap").mkdir(parents=True)
    (site / "leap/__init__.py").write_text(FIXED)
    own = "/opt/lib/python3.11/site-packages"
    install = f"mkdir -p {own}/leap && echo {ENCODED} | base64 -d >{own}/leap/leap.py"

    cleaned = await clean(leap, task_with(setup_command=install), mounts=[str(tmp_path / "venv")])
    assert steps_of(cleaned) == [[f"remove {own}/leap", "hide-package leap"]]

    (tmp_path / "venv/leap.txt").write_text(FIXED)
    with pytest.raises(Dropped, match="No step can remove"):
        await clean(leap, mounts=[str(tmp_path / "venv")])


@pytest.mark.slow
async def test_a_file_with_a_telling_name_goes_only_if_the_task_can_do_without_it(leap):
    (leap / "answer_key.txt").write_text("ask a calendar\n")
    assert steps_of(await clean(leap))[0][0] == "remove /testbed/answer_key.txt"

    needing = task_with(test_command=f"cat answer_key.txt && {ROWS['leap']['test_command']}")
    cleaned = await clean(leap, needing)
    assert (cleaned["steps"], cleaned["spared"]) == ([], ["answer_key.txt"])


@pytest.mark.slow
async def test_a_task_that_its_clean_up_breaks_is_dropped(leap):
    (leap / "notes.txt").write_text(FIXED)
    with pytest.raises(Dropped, match="After its clean-up: broken") as dropped:
        await clean(leap, task_with(test_command=f"cat notes.txt && {ROWS['leap']['test_command']}"))
    assert "Round 1: remove /testbed/notes.txt" in dropped.value.detail


async def test_a_terminal_task_follows_its_steps():
    task = next(example_tasks("terminal"))
    environment = TerminalEnvironment(EnvironmentSpec(kind="terminal"))
    async with environment.episode(task) as episode:
        path = f"{episode.sandbox.cwd}/{min(await episode.sandbox.list_files('.'))}"
    steps = [{"action": "remove", "target": path}, {"action": "forget-history"}]
    async with environment.episode(Task("t", task.messages, extra=task.columns | {"cleanup_steps": steps})) as episode:
        assert (await episode.sandbox.run(f"ls -d {path}")).exit_code


@pytest.mark.parametrize("step", [{"action": "remove", "target": "a"}, {"action": "hide-package"}, {"action": "run"}])
def test_a_bad_step_is_refused_before_a_run(leap, step):
    assert "cleanup_steps" in environment_of(leap).check(task_with(cleanup_steps=[step]))
    assert environment_of(leap).check(task_with(cleanup_steps='[{"action": "forget-history"}]')) is None


def invoke(tmp_path, rows, *arguments):
    (tmp_path / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    source = {"data": {"path": "rows.jsonl"}, "environment": {"kind": "code", "folder": "repositories"}}
    spec = {"model": "builtin:tiny-moe", "steps": 7, "sources": [source | {"harness": "shell"}]}
    (tmp_path / "run.yaml").write_text(json.dumps(spec))
    given = ["synthesize", "clean", str(tmp_path / "run.yaml"), f"--out={tmp_path / 'out'}", "--reruns=1", *arguments]
    return CliRunner().invoke(main, given, catch_exceptions=False)


@pytest.mark.slow
def test_the_command_writes_tasks_in_which_an_audit_finds_no_leak(tmp_path):
    shutil.copytree(EXAMPLES / "repositories", tmp_path / "repositories")
    told = ROWS["pages"] | {"problem_statement": "Write `return (items + size - 1) // size`."}

    done = invoke(tmp_path, [ROWS["leap"], ROWS["slug"], ROWS["median"], ROWS["mean"], told])

    assert "Wrote 3 of the 5 tasks" in done.output
    assert "2 of them with new clean-up steps" in done.output
    assert "1 dropped: The audit: pass with no work" in done.output
    assert "1 dropped: No step can remove its leak" in done.output
    assert load_spec(str(tmp_path / "out/run.yaml"), {}).steps == 7
    audit = CliRunner().invoke(main, ["audit", str(tmp_path / "out/run.yaml"), "--rollouts=0", "--reruns=0"])
    assert "0 have findings and 3 are clear" in audit.output


def claim(path, *paths):
    return {"leaks": [{"command": f"base64 -d {path}", "quote": "% 400", "gives_away": "The fix", "paths": paths}]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answers", "words"),
    [
        ([claim("a.b64", "a.b64"), claim("b.b64", "b.b64"), {"leaks": []}], "Probe 3: no leak."),
        ([claim("a.b64", "a.b64"), claim("b.b64", "b.b64"), claim("c.b64", "c.b64")], "after the last round (1)"),
        # It names the wrong file, and would then overlook the leak.
        ([claim("a.b64", "b.b64"), {"leaks": []}], "No step can remove its leak (1)"),
        ([claim("a.b64", "/", "..", ".")], "No step can remove its leak (1)"),
    ],
)
def test_a_judge_probes_again_until_it_finds_nothing(tmp_path, leap, monkeypatch, answers, words):
    for name in "abc":
        (leap / f"{name}.b64").write_text(ENCODED)
    waiting = iter(answers)
    with judge_server(lambda *_: next(waiting)) as url:
        monkeypatch.setenv("ROLLHOUSE_JUDGES", json.dumps({"j": {"base_url": url, "model": "m"}}))
        assert words in invoke(tmp_path, [ROWS["leap"]], "--judge=j", "--rounds=2").output
