"""The network policy, and the refusal of a cluster in which it does not hold."""

import pytest

from runtime.errors import InputError
from runtime.sandbox.kubernetes import cluster
from runtime.sandbox.opening import check_sandbox
from runtime.spec.sources import EnvironmentSpec

pytestmark = pytest.mark.ecosystem
SPEC = EnvironmentSpec(sandbox={"kind": "kubernetes"})


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    """A process tries a cluster's network only once."""
    monkeypatch.setattr(cluster, "_probed", set())


@pytest.fixture
def unenforced(plane):
    plane.unenforced.touch()
    yield
    plane.unenforced.unlink()


async def one_reaches_another(opened, plane, python_image):
    async with opened(image=python_image) as first:
        [address] = [pod["status"]["podIP"] for pod in plane.pods()]
        listen = "import signal, socket; kept = socket.create_server(('', 80)); print(flush=True); signal.pause()"
        assert await (await first.start(f'python3 -c "{listen}"')).stdout.readline()
        async with opened() as second:
            return (await second.run(f": </dev/tcp/{address}/80", seconds=5)).exit_code == 0


async def test_a_sandbox_cannot_reach_another(opened, plane, python_image):
    assert not await one_reaches_another(opened, plane, python_image)


async def test_a_cluster_that_ignores_the_policy_is_refused(configure, unenforced):
    with pytest.raises(InputError, match=r"does not enforce network policies.*accept_unenforced_network_policy"):
        await check_sandbox(SPEC)


async def test_an_admin_can_accept_such_a_cluster(opened, configure, plane, python_image, unenforced):
    configure(accept_unenforced_network_policy=True)
    assert await one_reaches_another(opened, plane, python_image)


async def test_a_namespace_without_the_policy_is_refused_before_any_pod_is_made(configure, plane):
    with plane.changed("delete", "networkpolicy", "deny-all"):
        with pytest.raises(InputError, match="no network policy in rollhouse-sandboxes denies sandboxes egress"):
            await check_sandbox(SPEC)
        assert plane.objects("pods") == []


async def test_a_probe_that_reaches_nothing_proves_nothing(configure, plane):
    with plane.changed("delete", "networkpolicy", "allow-probes"), pytest.raises(InputError, match="one probe cannot"):
        await check_sandbox(SPEC)
