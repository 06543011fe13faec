"""The commands and the new-run form, on the guide's example."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from controlplane.cli import main
from runtime.environments.code.environment import CodeEnvironment
from runtime.rollout.archive import RECORD, StepArchive
from runtime.sandbox.kubernetes import cluster
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.examples import example_attempts, example_tasks
from tests.support.domains import play
from tests.support.helpers import read_events
from tests.support.kubernetes.control_plane import ROOT
from tests.support.run_form import RunForm

pytestmark = pytest.mark.ecosystem
EXAMPLE = ROOT / "examples/kubernetes/run.yaml"


def rollhouse(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_doctor_tries_a_pod_and_the_network(configure, plane, monkeypatch):
    assert "ok    Kubernetes: a pod ran in rollhouse-sandboxes, and the network policy is enforced" in (
        rollhouse("doctor").stdout
    )
    monkeypatch.setattr(cluster, "_probed", set())
    with plane.changed("delete", "networkpolicy", "deny-all"):
        assert "FAIL  Kubernetes: no network policy" in rollhouse("doctor").stdout


def test_check_passes_the_example_and_refuses_an_image_that_no_node_has(configure):
    passed = rollhouse("check", EXAMPLE)
    assert passed.exit_code == 0, passed.output
    refused = rollhouse("check", EXAMPLE, "--set", "sources.0.environment.sandbox.options.image=localhost/absent")
    assert (refused.exit_code, "has no image localhost/absent" in refused.output) == (1, True), refused.output


def test_the_forms_check_tries_a_pod(configure, operator):
    form = RunForm(operator).type({"run.yaml": EXAMPLE.read_text()})
    form.click("yaml-to-form")
    form.fire("new_review.review")
    assert "would refuse" not in form.check()
    configure(python_image="localhost/absent")
    form.type({"steps": "4"})
    assert "cannot pull localhost/absent" in form.check()


async def test_a_code_task_is_graded_in_a_second_pod(configure):
    environment = CodeEnvironment(EnvironmentSpec(kind="code", sandbox={"kind": "kubernetes"}))
    task = next(example_tasks("code"))
    attempts = example_attempts("code")[task.id]
    assert [(await play(environment, task, attempts[name]))[0].value for name in ("right", "wrong")] == [1, 0]
    await cluster.release_clusters()


@pytest.mark.timeout(1200)
def test_the_example_trains_and_leaves_no_pod(configure, plane, tiny_agent, tmp_path):
    out = tmp_path / "out"
    command = [Path(sys.executable).with_name("rollhouse"), "train", EXAMPLE, f"--out={out}"]
    subprocess.run([*command, f"--set=model.name={tiny_agent}"], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    assert plane.pods() == []
    updates = [event for event in read_events(out / "events.jsonl", "metrics") if "actor/lr" in event["values"]]
    assert [(event["step"], event["values"]["actor/grad_norm"] > 0) for event in updates] == [
        (n, True) for n in (1, 2, 3)
    ]
    files = [Path(StepArchive(str(out / "steps")).trajectories_url(step)) for step in (1, 2, 3)]
    rewards = [RECORD.validate_json(line).sequence.reward for file in files for line in file.read_text().splitlines()]
    assert {reward.value for reward in rewards} == {0, 1}
    assert len([event for event in plane.objects("events") if event["reason"] == "Scheduled"]) >= len(rewards)
    print(f"{len(rewards)} rollouts were stored.")
