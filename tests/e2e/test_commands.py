import json
import os
import signal
import subprocess
import zipfile

import psutil
import pytest

from tests.e2e.stack import ROLLHOUSE, Stack, clean_environment, is_alive, wait_for
from tests.support.helpers import read_events

pytestmark = pytest.mark.e2e


def test_train_checkpoints_at_ctrl_c_and_resumes_and_listens_only_on_loopback(tmp_path):
    log, environment = tmp_path / "out/events.jsonl", clean_environment(tmp_path / "home")
    command = [ROLLHOUSE, "train", "smoke", "--out", tmp_path / "out", "--set", "lora.rank=4"]

    def trained():
        return [e["step"] for e in read_events(log, "metrics") if "actor/lr" in e["values"]] if log.exists() else []

    with subprocess.Popen([*command, "--steps", "5000"], env=environment, start_new_session=True) as process:
        try:
            wait_for(lambda: process.poll() is not None or len(trained()) >= 2, "two steps")
            family = psutil.Process(process.pid).children(recursive=True)
            sockets = [c for member in family for c in member.net_connections()]
            addresses = {end.ip.removeprefix("::ffff:") for c in sockets for end in (c.laddr, c.raddr) if end}
            assert {"127.0.0.1"} <= addresses <= {"127.0.0.1", "::1"}
            assert not [member for member in family if "dashboard.py" in " ".join(member.cmdline())]
            rival = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert "Another process is training" in rival.stderr
        finally:
            os.killpg(process.pid, signal.SIGINT)
    assert process.returncode == 130
    wait_for(lambda: not any(map(is_alive, family)), "Ray to end", seconds=10)

    goal = len(trained()) + 2
    subprocess.run([*command, "--steps", str(goal)], env=environment, check=True)
    assert trained() == list(range(1, goal + 1))
    assert [event["seq"] for event in read_events(log)] == list(range(1, len(read_events(log)) + 1))
    changed = subprocess.run([*command, "--set", "lora.rank=8"], env=environment, capture_output=True, text=True)
    assert (changed.returncode, "Set it back" in changed.stderr) == (1, True)


def test_the_api_from_a_terminal(tmp_path):
    (tmp_path / "sums.jsonl").write_text("\n".join(json.dumps({"q": f"Say {n}", "a": n % 5}) for n in range(30)))
    spec = {
        "model": "builtin:tiny-moe",
        "steps": 2,
        "sampling": {"prompts_per_step": 2, "max_new_tokens": 8},
        "sources": [{"data": {"dataset": "sums"}, "environment": {"match": "math-verify"}}],
    }
    (tmp_path / "tiny.json").write_text(json.dumps(spec))
    with Stack() as stack:
        assert "already up" in stack.command("up", "--port", 0, check=False).stderr
        assert "FAIL" not in stack.command("doctor").stdout
        assert stack.command("link").stdout.startswith(f"{stack.url}/sign-in/?key=")
        stack.command("users", "add", "colleague", "--role", "operator", "--password", "a long phrase")
        assert "colleague  operator" in stack.command("users", "list").stdout

        assert (
            "Cannot tell which column" in stack.command("datasets", "add", tmp_path / "sums.jsonl", check=False).stderr
        )
        added = stack.command("datasets", "add", tmp_path / "sums.jsonl", "--prompt", "q", "--answer", "a")
        assert "sums version 1 is ready: 27 tasks to train on, 3 held out" in added.stdout

        run = int(stack.command("runs", "start", tmp_path / "tiny.json").stdout)
        stack.command("runs", "steer", run, "lr=1e-4", "clip.positive_high=3", "--reason", "faster")
        assert "Trained all 2 steps" in stack.command("runs", "log", run, "--follow").stdout
        series = stack.get(f"runs/{run}/series/", tag=["actor/lr", "dynsam/infra_error/seq_rate"])["series"]
        assert [points["values"] for points in series.values()] == [[1e-4, 1e-4], [0, 0]]
        stack.command("runs", "download", run, "--out", tmp_path / "model.zip")
        assert "tiny-step-2/model.safetensors" in zipfile.ZipFile(tmp_path / "model.zip").namelist()

        fork = int(stack.command("runs", "fork", run, "--set", "steps=3").stdout)
        stack.post(f"runs/{fork}/pause/")
        stack.wait_for_run(fork, lambda run: run["status"] == "paused")
        stack.command("runs", "delete", run, "--for-good", "--yes")
        assert not list(stack.home.glob(f"**/runs/{run}"))
        stack.post(f"runs/{fork}/resume/")
        stack.wait_for_run(fork, lambda run: run["status"] == "finished")
        assert stack.get(f"runs/{fork}/series/", tag="actor/lr")["series"]["actor/lr"] == {
            "steps": [3],
            "values": [1e-4],
        }
        assert stack.command("runs", "list").stdout.count("finished") == 1

        assert stack.ctrl_c() == 0
        assert stack.command("token").stdout.startswith("rh_")
        assert stack.processes() == []
