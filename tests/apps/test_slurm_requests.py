"""What is said to Slurm, and how its answers are read. The answers here are those of Slurm 22.05."""

import subprocess

import pytest

from apps.infrastructure.errors import ClusterUnreachable
from apps.infrastructure.slurm.api import SlurmApi
from apps.infrastructure.slurm.jobs import parse_jobs
from apps.infrastructure.slurm.nodes import parse_node
from apps.infrastructure.slurm.request import Size, batch_script, sbatch_options, size_of
from apps.infrastructure.slurm.settings import SlurmSettings
from runtime.distributed.devices import ROLES
from runtime.errors import InputError
from runtime.slurm.marks import CANNOT_START
from runtime.spec import apply_overrides, load_preset, parse_spec
from runtime.spec.base import validate

HOSTILE = 'a b\'; touch pwned; `touch pwned` "é"'
APART = {"sampling.placement": "separate"}


def size(overrides, roles=ROLES, **slurm):
    return size_of(parse_spec(apply_overrides(load_preset("smoke"), overrides)), roles, SlurmSettings(**slurm))


@pytest.mark.parametrize(
    ("overrides", "slurm", "expected"),
    [
        ({}, {}, Size(1, 0, 2)),
        ({}, {"cpus_per_node": 4}, Size(2, 0, 1)),
        ({"model.device": "cpu"}, {"gpus_per_node": 8}, Size(1, 0, 2)),
        ({"sampling.placement": "shared"}, {"gpus_per_node": 8}, Size(1, 1, 0)),
        (APART | {"trainer.data_parallel": 4}, {"gpus_per_node": 8}, Size(1, 5, 0)),
        (APART | {"trainer.data_parallel": 8}, {"gpus_per_node": 8}, Size(2, 8, 0)),
        ({"inference.device": "cpu"}, {"gpus_per_node": 8}, Size(1, 1, 1)),
    ],
)
def test_a_run_asks_for_the_devices_of_its_spec(overrides, slurm, expected):
    assert size(overrides, **slurm) == expected


def test_a_job_asks_for_no_trainer_and_gpus_that_are_not_there_are_refused():
    assert size(APART | {"trainer.data_parallel": 8}, ["inference"], gpus_per_node=8) == Size(1, 1, 0)
    with pytest.raises(InputError, match="registered as having none"):
        size({"model.device": "cuda"})


def test_the_options_follow_the_size():
    slurm = SlurmSettings(
        account="lab", gpu_type="h100", memory_gb_per_device=50, cpus_per_node=30, options=["--qos=a"]
    )
    assert " ".join(sbatch_options(slurm, "n", Size(2, 8, 0), saves=True)) == (
        "--qos=a --job-name=n --output=logs/n.log --account=lab --time=240 --nodes=2 --ntasks-per-node=1 "
        "--cpus-per-task=30 --mem=400G --gres=gpu:h100:8 --signal=B:USR1@600 --no-requeue"
    )


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"login": "-oProxyCommand=true"}, "expected host or user@host"),
        ({"login": "me@host:22"}, "A port belongs in the SSH configuration"),
        ({"partition": "a b"}, "with no space"),
        ({"folder": "$SCRATCH/runs"}, "write the path out"),
        ({"options": ["-q high"]}, "--name=value"),
        ({"options": ["--time=5"]}, "sets --time itself"),
        ({"options": ["--array=1-9"]}, "cannot follow"),
        ({"time_limit_minutes": 10}, "leaves no time to work"),
        ({"partiton": "gpu"}, "Did you mean 'partition'"),
    ],
)
def test_settings_that_cannot_work_are_refused(values, complaint):
    with pytest.raises(InputError, match=complaint):
        validate(SlurmSettings, values)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An account whose login shell talks, and whose `sbatch` keeps what it is given."""
    functions = 'sbatch() { printf "%s\\n" "$@" >options; cat >script; env >env; }\nsqueue() { return 127; }'
    (tmp_path / ".bash_profile").write_text(f"echo Welcome\n{functions}")
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def test_values_reach_sbatch_as_they_are_and_the_servers_secrets_do_not(home, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "secret")
    api = SlurmApi(SlurmSettings(folder=HOSTILE))
    api.submit([f"--comment=$({HOSTILE})"], HOSTILE)
    assert [(home / HOSTILE / name).read_text() for name in ("options", "script")] == [
        f"--comment=$({HOSTILE})\n",
        HOSTILE,
    ]
    assert "DATABASE_URL" not in (home / HOSTILE / "env").read_text()
    (home / HOSTILE / "logs/n.log").write_text("its output")
    assert (api.output("n", 6), list(home.rglob("pwned"))) == ("output", [])


def test_a_queue_that_cannot_be_listed_is_not_taken_for_an_empty_one(home):
    with pytest.raises(ClusterUnreachable, match="Slurm cannot be asked"):
        SlurmApi(SlurmSettings()).job("rollhouse-run-1")


@pytest.mark.parametrize(("setup", "works"), [("set -x\r\ntrue {a}", True), ("false", False)])
def test_the_script_runs_the_set_up_lines_and_then_the_attempt(tmp_path, setup, works):
    (tmp_path / "python").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    (tmp_path / "python").chmod(0o755)
    script = batch_script(SlurmSettings(setup=setup), "n", Size(1, 2, 0), HOSTILE, "the-key")
    done = subprocess.run(["/bin/bash", "-c", script], env={"PATH": tmp_path}, capture_output=True, text=True)
    assert (done.stdout.endswith(f"{HOSTILE}\n0\n2\n"), CANNOT_START in done.stdout) == (works, not works)
    assert "the-key" not in done.stderr


def test_the_queue_is_read_among_other_jobs_of_the_account():
    jobs = parse_jobs(
        "4|PENDING|ReqNodeNotAvail, UnavailableNodes:c[1-2]|N/A|N/A||rollhouse-a|\n"
        "5|RUNNING|None|1798863000|N/A|c1|some|one's\njob|\n"
        "6|COMPLETED|None|1798863000|1798863100|c[1-2]|rollhouse-b|\n"
    )
    assert [(job.id, job.has_ended, job.is_preempted) for job in jobs.values()] == [
        ("4", False, False),
        ("6", True, True),
    ]
    assert jobs["rollhouse-a"].describe().endswith("c[1-2]): nodes that it needs are down or reserved")


def test_a_nodes_gpus_are_counted_over_their_types():
    node = parse_node(["g", "g", "idle*", "2/6/0/8", "100", "gpu:a:2(S:0-1),gpu:b:4,shard:9", "gpu:(null):2(IDX:0,3)"])
    assert (node.gpus, node.gpus_reserved, node.cpus, node.cpus_reserved, node.is_alive) == (6, 2, 8, 2, False)
