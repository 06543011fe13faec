"""The rate limit, the warm pool, and what rollouts do when the cluster is full."""

import asyncio
import json
from contextlib import contextmanager
from contextvars import Context
from datetime import datetime

import pytest

from runtime.sandbox.kubernetes import backend, cluster
from runtime.sandbox.kubernetes.status import NoRoom
from runtime.sandbox.opening import check_sandbox, release_sandboxes
from runtime.sandbox.protocol import SandboxError
from runtime.spec.sources import EnvironmentSpec
from tests.support.kubernetes.control_plane import eventually, wait_until
from tests.support.kubernetes.rollouts import SOLVE, rollout

pytestmark = pytest.mark.ecosystem
SPEC = EnvironmentSpec(sandbox={"kind": "kubernetes"})
WAITING = "Rollouts are waiting for room"


@pytest.fixture
def configure(configure):
    """Leaves out the network's probes, which take room too."""

    def write(**chosen):
        configure(accept_unenforced_network_policy=True, **chosen)

    write()
    return write


@contextmanager
def quota_of(plane, pods):
    def wait_for(count):
        wait_until(lambda: plane.objects("quota")[0]["status"]["hard"]["pods"] == str(count))

    with plane.changed("patch", "quota", "sandboxes", "--patch", json.dumps({"spec": {"hard": {"pods": pods}}})):
        wait_for(pods)
        yield
    wait_for(200)


def running(plane):
    return {pod["metadata"]["name"] for pod in plane.pods() if pod["status"]["phase"] == "Running"}


def has_warm_pod():
    """The cluster shows a pod as running a moment before its relay does."""
    return any(spare.pod for each in cluster._clusters.values() for spare in each._pool._spares)


async def test_pods_are_made_no_faster_than_the_admin_allows(opened, configure, plane):
    configure(starts_per_second=0.25)
    together = asyncio.Barrier(4)

    async def hold():
        async with opened():
            await together.wait()
            await together.wait()

    async with asyncio.TaskGroup() as group:
        for _ in range(3):
            group.create_task(hold())
        await together.wait()
        times = sorted(datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) for pod in plane.pods())
        await together.wait()
    # The server stamps whole seconds, and a busy one stamps late.
    assert (times[-1] - times[0]).total_seconds() >= 5


async def test_a_sandbox_takes_a_pod_that_was_started_for_it_and_never_a_used_one(opened, plane):
    async with opened(warm_pods=1) as sandbox:
        await sandbox.write("/tmp/used", b"")
        await eventually(has_warm_pod)
    [warm] = running(plane)
    async with opened() as sandbox:
        assert running(plane) == {warm}
        assert (await sandbox.run("test -e /tmp/used")).exit_code == 1


async def test_a_warm_pod_that_was_lost_is_replaced_and_the_rest_are_given_back(opened, plane):
    async with opened(warm_pods=1):
        await eventually(has_warm_pod)
    plane.kubectl("delete", "pods", "--all")
    async with opened(warm_pods=1) as sandbox:
        assert (await sandbox.run("echo new")).stdout == "new\n"
        await eventually(has_warm_pod)
    assert len(plane.pods()) == 1
    await release_sandboxes([SPEC])
    assert plane.pods() == []


async def test_a_rollout_waits_for_a_full_quota_and_its_time_limit_waits_too(opened, plane, image, caplog):
    with quota_of(plane, 2):
        # The other place is kept for this one's grader.
        async with opened():
            # Its own context, since it is another rollout's first sandbox.
            waiting = asyncio.create_task(rollout(SOLVE, image=image, timeout=20), context=Context())
            await eventually(lambda: WAITING in caplog.text)
            await asyncio.sleep(21)
            assert not waiting.done()
            async with opened() as second:
                assert (await second.run("echo graded")).stdout == "graded\n"
        assert (await waiting).reward.value == 1
    assert "exceeded quota" in caplog.text


async def test_more_episodes_than_the_quota_holds_all_get_their_second_sandboxes(opened, plane, caplog):
    async def episode(number):
        async with opened(warm_pods=1), opened(warm_pods=1) as grader:
            return int((await grader.run(f"echo {number}")).stdout)

    with quota_of(plane, 3):
        assert await asyncio.gather(*map(episode, range(4))) == [0, 1, 2, 3]
        await release_sandboxes([SPEC])
    assert WAITING in caplog.text


async def test_a_quota_that_could_never_hold_an_episode_is_an_error_at_once(opened, plane):
    with quota_of(plane, 1), pytest.raises(SandboxError, match="must hold at least two sandboxes"):
        async with opened():
            pass


async def test_the_wait_for_a_node_ends_with_the_schedulers_words(opened, configure, caplog):
    configure(node_selector={"pool": "absent"}, wait_seconds=10)
    with pytest.raises(NoRoom, match=r"no node took a sandbox in 10 s.*didn't match Pod's node affinity"):
        async with opened():
            pass
    assert WAITING in caplog.text


async def test_a_full_cluster_does_not_refuse_a_run(configure, caplog, monkeypatch):
    configure(node_selector={"pool": "absent"})
    monkeypatch.setattr(backend, "CHECK_WAIT_SECONDS", 3)
    await check_sandbox(SPEC)
    assert "No sandbox could be tried" in caplog.text
