"""`rollhouse.Client` and the commands that use it, against a live server and with the real pandas."""

import json
import re
import time
from math import inf, nan
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from apps.accounts.services import create_token
from apps.runs.models import Run
from apps.trajectories.services import record_event
from controlplane.cli import main
from rollhouse import Client
from rollhouse import client as client_module
from rollhouse.errors import InputError
from rollhouse.rest import Unreachable
from runtime.trajectory import Reward
from tests.controlplane.test_cli import rollhouse
from tests.support.history import add_history
from tests.support.outcomes import group, rollout, store_step
from tests.support.sweeps import TAG, log_curve

# Django's live test server reads a download whole, and says so.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")]
GUIDE = Path(__file__).parents[2] / "docs/how-to/notebooks.md"
ODD_TEXT = "é \u2028 \x85 \r\n \ud800"


@pytest.fixture
def connected(live_server, operator, monkeypatch):
    monkeypatch.setenv("ROLLHOUSE_URL", live_server.url)
    monkeypatch.setenv("ROLLHOUSE_TOKEN", create_token(operator, "notebook")[1])
    return Client()


@pytest.fixture
def while_waiting(monkeypatch):
    """Sets what happens in place of the client's sleep."""
    return lambda action: monkeypatch.setattr(
        client_module, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: action())
    )


def finish_queued_runs():
    for run in Run.objects.filter(status="queued"):
        noise = np.random.default_rng(run.spec["seed"]).normal(0, 0.05, 20)
        log_curve(run, (noise + np.arange(20) * run.spec["optimizer"]["lr"] * 30).tolist())


def test_the_guides_ten_lines_launch_two_rates_by_three_seeds_and_read_what_compare_draws(connected, while_waiting):
    script = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    assert len(script.splitlines()) <= 10
    while_waiting(finish_queued_runs)
    names = {}
    exec(script, names)
    drawn = pd.DataFrame(connected.bands(names["sweep"], TAG)).set_index(["variant", "step"]).sort_index()
    assert (len(drawn), set(drawn["runs"])) == (2 * 20, {3})
    pd.testing.assert_frame_equal(drawn[["mean", "std"]], names["bands"])
    last = names["bands"].xs(20, level="step")["mean"]
    assert names["ends"]["difference"][1] == pytest.approx(last["lr=0.001"] - last["lr=5e-05"])
    assert connected.differences(names["runs"], TAG) == connected.differences(names["sweep"]["id"], TAG)


def test_lists_cross_pages_and_series_are_whole(connected, operator, run, caplog):
    add_history(operator, ended=5, silent=0)
    assert len(pd.DataFrame(connected.runs(page_size=2, status=["finished", "queued"]))) == 6
    assert connected.runs(search="a run", column="setting:optimizer.lr")[0]["setting:optimizer.lr"] == 5e-5
    with pytest.raises(InputError, match="Did you mean 'search'"):
        connected.runs(serach="x")

    values = [nan, -inf, *range(2500)]
    log_curve(run, values, **{f"tag/{number}": 1 for number in range(21)})
    rows = connected.series(run.pk, [TAG, "reward/sums/maen"])
    expected = pd.DataFrame({"step": range(1, 2503), "tag": TAG, "value": values})
    pd.testing.assert_frame_equal(pd.DataFrame(rows), expected)
    assert f"Did you mean '{TAG}'?" in caplog.text
    assert len(connected.series(pd.DataFrame(connected.runs(search="a run")).iloc[0])) == 22 * 2502


def test_a_script_starts_steers_and_waits(connected, while_waiting, monkeypatch):
    run = connected.start("mine", "smoke", {"steps": 3})
    controls = connected.steer(run, {"lr": 0.5, "source_weights.sums": 2}, "Why not.")["controls"]
    assert (controls["lr"], controls["source_weights"]) == (0.5, {"sums": 2})
    assert connected.edit(run, labels=["best"])["labels"] == ["best"]
    with pytest.raises(TimeoutError, match="is still queued"):
        connected.wait(run, timeout=0.01)
    assert [connected.pause(run)["status"], connected.wait(run)["status"]] == ["paused", "paused"]
    connected.resume(run)

    def outage(*_):
        monkeypatch.delattr(connected, "run")
        raise Unreachable("The server is restarting.")

    happenings = [
        lambda: monkeypatch.setattr(connected, "run", outage),
        lambda: Run.objects.update(status="running", step=2),
    ]
    while_waiting(lambda: happenings.pop(0)())
    assert connected.wait(run, step=2)["status"] == "running"
    with pytest.raises(InputError, match="Give the spec as a dict"):
        connected.start("from a file", "run.yaml")


def test_a_script_archives_deletes_and_restores_the_runs_of_a_sweep(connected):
    sweep = connected.start_sweep("seeds", "smoke", seeds=np.arange(2))
    first, second = (connected.stop(run)["id"] for run in sweep["runs"])
    connected.archive(first)
    assert [[run["id"] for run in connected.runs(archived=is_archived)] for is_archived in (True, False)] == [
        [first],
        [second],
    ]
    connected.unarchive(first)
    with pytest.raises(InputError, match="bin"):
        connected.purge(second)
    connected.delete_run(second)
    assert ([item["id"] for item in connected.bin()], len(connected.sweep(sweep)["runs"])) == ([second], 1)
    connected.restore(second)
    assert len(connected.sweep(sweep)["runs"]) == 2
    for run in (first, second):
        connected.delete_run(run)
        connected.purge(run)
    assert (connected.sweeps(), connected.bin(), Run.objects.count()) == ([], [], 0)


@pytest.fixture
def with_rollouts(run):
    for step in (1, 2):
        sequences = [rollout(0.1, ODD_TEXT), rollout(None), rollout(1, "<think>Hm.</think>Four.")]
        sequences[0].reward = Reward(0.1, parts={"format": 0.3})
        record_event(run, store_step(run.archive, step, [group("007", sequences)]))
    return run


def test_outcomes_and_transcripts_are_plain_rows(connected, with_rollouts):
    outcomes = pd.DataFrame(connected.outcomes(with_rollouts.pk, min_step=2))
    assert outcomes[["step", "task", "reward"]].iloc[0].tolist() == [2, "007", 0.1]
    assert (outcomes["parts"][0], outcomes["cause"][1]) == ({"format": 0.3}, "the judge is down")
    assert outcomes["reward"].mean() == pytest.approx(0.55)

    rows = connected.transcripts(with_rollouts.pk)
    assert [(row["step"], row["reward"]) for row in rows] == [(step, r) for step in (1, 2) for r in (0.1, None, 1)]
    assert (rows[2]["prompt"], rows[2]["reply"], rows[2]["passed"]) == ("Mend it.", "Four.", True)
    turns = pd.json_normalize(rows, "messages", ["id"])
    assert turns["content"][1] == ODD_TEXT.replace("\ud800", "?")
    assert connected.transcripts(with_rollouts.pk, text="four", max_step=1) == [rows[2]]
    with pytest.raises(InputError, match="Did you mean 'min_reward'"):
        connected.transcripts(with_rollouts.pk, minreward=1)


@pytest.mark.parametrize("kind", ["outcomes", "transcripts"])
def test_both_kinds_of_file_hold_those_rows(connected, with_rollouts, tmp_path, kind):
    rows = getattr(connected, kind)(with_rollouts.pk)
    for name in ("rows.jsonl", "rows.parquet"):
        assert rollhouse("runs", kind, with_rollouts.pk, tmp_path / name).exit_code == 0
    columns = ["step", "group", "task", "reward", "stop_reason"]
    from_lines = pd.read_json(tmp_path / "rows.jsonl", lines=True, dtype={"task": str})
    for read in (from_lines, pd.read_parquet(tmp_path / "rows.parquet")):
        assert list(read) == list(rows[0])
        pd.testing.assert_frame_equal(read[columns], pd.DataFrame(rows)[columns])
    getattr(connected, f"save_{kind}")(with_rollouts.pk, tmp_path / "none.parquet", min_step=9)
    assert pd.read_parquet(tmp_path / "none.parquet").shape == (0, len(rows[0]))
    assert "must end in .jsonl or .parquet" in rollhouse("runs", kind, with_rollouts.pk, tmp_path / "x.csv").stderr


def test_an_export_whose_files_are_gone_is_refused_and_not_empty(connected, with_rollouts, tmp_path):
    Path(with_rollouts.archive.trajectories_url(1)).unlink()
    with pytest.raises(InputError, match="step 1 are no longer kept"):
        connected.save_transcripts(with_rollouts.pk, tmp_path / "rows.jsonl")
    assert not list(tmp_path.glob("rows*"))


def test_a_sweep_from_the_command_line(connected, while_waiting):
    started = rollhouse("sweeps", "start", "smoke", "--seeds", "4,5", "--vary", "optimizer.lr=1e-5,1e-3")
    sweep = int(started.stdout)
    assert rollhouse("sweeps", "wait", sweep, "--timeout", 0).exit_code == 1
    while_waiting(finish_queued_runs)
    assert rollhouse("sweeps", "wait", sweep).stdout == f"The runs of sweep {sweep}: 4 finished.\n"
    rows = connected.differences(sweep, TAG)
    assert json.loads(rollhouse("sweeps", "compare", sweep, TAG, "--json").stdout) == rows
    assert f"{rows[1]['low']:+.4g} to " in rollhouse("sweeps", "compare", sweep, TAG).stdout
    assert "/public/" in rollhouse("sweeps", "share", sweep).stdout
    listed = json.loads(rollhouse("runs", "list", "--sweep", sweep, "--search", "seed=5", "--json").stdout)
    assert [run["name"] for run in listed] == ["smoke lr=0.001 seed=5", "smoke lr=1e-05 seed=5"]
    assert rollhouse("runs", "wait", listed[0]["id"]).exit_code == 0


def test_every_list_prints_json_if_asked(connected, operator, run):
    operator.role = "admin"
    operator.save()
    listers = [name for name, command in main.commands.items() if "list" in getattr(command, "commands", {})]
    assert len(listers) >= 7
    for name in listers:
        items = json.loads(rollhouse(name, "list", "--json").stdout)
        assert len(items) == len(rollhouse(name, "list").stdout.splitlines()) - 1, name
