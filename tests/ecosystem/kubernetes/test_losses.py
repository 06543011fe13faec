"""A pod that is lost makes its rollout invalid, and a process that is lost leaves no pod."""

import asyncio
import json
import subprocess
import sys
import time

import psutil
import pytest

from runtime.sandbox.protocol import SandboxError
from tests.support.kubernetes.control_plane import NAMESPACE, ROOT, eventually, wait_until
from tests.support.kubernetes.rollouts import SOLVE, TEST, rollout

pytestmark = pytest.mark.ecosystem
# A length of time that tells this test's command from every other process.
PAUSE = "sleep 598.25"
ORPHAN_SECONDS = 60
DRIVER = """
import asyncio, sys
from runtime.sandbox.opening import open_sandbox
from runtime.spec.sources import EnvironmentSpec

async def hold():
    spec = EnvironmentSpec(sandbox={"kind": "kubernetes", "options": {"warm_pods": 0}})
    async with open_sandbox(spec, image=sys.argv[1]) as sandbox:
        await sandbox.start("sleep 3598.25")
        print((await sandbox.run("echo open")).stdout, end="", flush=True)
        await asyncio.Event().wait()

async def main():
    await asyncio.gather(*(hold() for _ in range(50)))

asyncio.run(main())
"""


def evict(plane):
    [name] = [pod["metadata"]["name"] for pod in plane.pods()]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction"
    plane.kubectl("create", f"--raw={path}", "--filename=-", stdin=json.dumps(eviction))


def is_paused():
    return any(process.info["cmdline"] == PAUSE.split() for process in psutil.process_iter(["cmdline"]))


async def test_rollouts_that_keep_their_pods_are_graded(configure, image):
    assert [(await rollout(command, image=image)).reward.value for command in (SOLVE, "true")] == [1, 0]


@pytest.mark.parametrize(
    ("command", "test"), [(f"{PAUSE}; {SOLVE}", TEST), (SOLVE, f"{PAUSE}; {TEST}")], ids=["working", "grading"]
)
async def test_an_eviction_makes_a_rollout_invalid(configure, plane, image, command, test):
    playing = asyncio.create_task(rollout(command, image=image, test=test))
    await eventually(is_paused)
    evict(plane)
    reward = (await playing).reward
    assert reward.value is None
    assert "evicted" in reward.cause


async def test_a_loss_that_no_command_met_is_still_reported(opened, plane):
    with pytest.raises(SandboxError, match="evicted"):  # noqa: PT012
        async with opened():
            evict(plane)
            await eventually(lambda: not plane.objects("pods"))


@pytest.mark.parametrize(("pull", "words"), [(True, "cannot pull localhost/absent"), (False, "Set sandbox.pull")])
async def test_an_image_that_its_node_cannot_get_makes_a_rollout_invalid(configure, pull, words):
    reward = (await rollout(SOLVE, image="localhost/absent", pull=pull)).reward
    assert reward.value is None
    assert words in reward.cause


async def test_a_pod_ends_at_its_deadline(configure, image):
    configure(deadline_seconds=20, accept_unenforced_network_policy=True)
    reward = (await rollout(PAUSE, image=image)).reward
    assert reward.value is None
    assert "longer than deadline_seconds" in reward.cause


@pytest.mark.timeout(1200)
def test_no_pod_outlives_a_driver_that_is_killed_with_50_sandboxes_open(configure, plane, image):
    configure(orphan_seconds=ORPHAN_SECONDS, start_seconds=900)
    began = time.monotonic()
    with subprocess.Popen([sys.executable, "-c", DRIVER, image], cwd=ROOT, stdout=subprocess.PIPE) as driver:
        try:
            assert [driver.stdout.readline() for _ in range(50)] == [b"open\n"] * 50
            # They last beyond that time for as long as their process does.
            time.sleep(max(0, began + 1.5 * ORPHAN_SECONDS - time.monotonic()))
            assert [pod["status"]["phase"] for pod in plane.pods()] == ["Running"] * 50
        finally:
            driver.kill()
    killed = time.monotonic()
    # Commands end at once, since their supervisors see the streams close.
    wait_until(lambda: not any(p.info["cmdline"] == ["sleep", "3598.25"] for p in psutil.process_iter(["cmdline"])))
    commands_ended = time.monotonic() - killed
    # The controllers then need a moment to mark 50 pods, and the node to remove them.
    wait_until(lambda: not plane.pods(), seconds=killed + ORPHAN_SECONDS + 30 - time.monotonic())
    deleted = time.monotonic() - killed
    wait_until(lambda: not plane.objects("pods,jobs"), seconds=300)
    print(f"Commands ended: {commands_ended:.0f} s. Deleted: {deleted:.0f} s. Gone: {time.monotonic() - killed:.0f} s.")
    containers = subprocess.check_output(["podman", "ps", "--all", "--quiet", f"--filter=ancestor={image}"])
    assert containers == b""
