"""Checks that sandboxes are cut off from the network.

An API server accepts a network policy even if nothing in the cluster enforces it. So the policies are read, and then
tried, on pods of our own: a sandbox must fail to reach a listener that another pod can reach.
"""

import shlex
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from runtime.sandbox.kubernetes.manifests import PROBE, SANDBOX, Manifest, Shape, labels_of
from runtime.sandbox.kubernetes.settings import VARIABLE
from runtime.sandbox.protocol import Sandbox, SandboxError
from runtime.spec.sandbox import SandboxSpec

Open = Callable[[Shape, SandboxSpec], AbstractAsyncContextManager[Sandbox]]
LIMITS = SandboxSpec(memory_mb=64, disk_mb=1, cpus=0.5, max_file_mb=1, timeout=60)
APPLY = "Apply the policies in examples/kubernetes/sandboxes.yaml"
ACCEPT = (
    f"An admin can accept the risk with `accept_unenforced_network_policy: true`, in the file that {VARIABLE} names"
)

# The kubelet puts the pod's address in /etc/hosts. The kernel completes connections without an `accept`.
LISTEN = """
import signal, socket
family, _, _, _, address = socket.getaddrinfo(socket.gethostname(), 0)[0]
listener = socket.create_server(address, family=family)
print(*listener.getsockname()[:2], flush=True)
signal.pause()
"""
CONNECT = """
import socket, sys, time
for _ in range(int(sys.argv[3])):
    try:
        socket.create_connection((sys.argv[1], sys.argv[2]), timeout=1.5)
    except OSError:
        time.sleep(0.5)
    else:
        print("reached")
        break
"""
# A network plugin may take a moment to let a new pod through.
PROBE_TRIES, SANDBOX_TRIES = 10, 2


def check_policies(policies: list[Manifest], namespace: str) -> None:
    """Raises SandboxError unless the policies, as they are written, deny a sandbox all traffic."""
    applying = [policy for policy in policies if _selects(policy["spec"].get("podSelector", {}), labels_of(SANDBOX))]
    for direction in ("Egress", "Ingress"):
        governing = [policy for policy in applying if direction in policy["spec"]["policyTypes"]]
        if not governing:
            raise SandboxError(f"no network policy in {namespace} denies sandboxes {direction.lower()}. {APPLY}.")
        # Policies add up, so one that allows something undoes one that denies all.
        if allowing := [policy["metadata"]["name"] for policy in governing if policy["spec"].get(direction.lower())]:
            raise SandboxError(
                f"the network policy '{allowing[0]}' in {namespace} allows sandboxes some {direction.lower()}. "
                f"Remove it, or give sandboxes a namespace of their own. {ACCEPT}."
            )


async def probe_network(open_pod: Open, image: str) -> None:
    """Raises SandboxError unless the cluster is seen to stop a sandbox's connection."""
    async with open_pod(Shape.of(image, LIMITS, role=PROBE), LIMITS) as listener:
        service = await listener.start(shlex.join(["python3", "-c", LISTEN]))
        address = (await service.stdout.readline()).decode().split()
        if not address:
            raise SandboxError(f"cannot check the network policy: {(await service.errors()).strip()[-300:]}")
        if not await _reaches(open_pod, Shape.of(image, LIMITS, role=PROBE), address, PROBE_TRIES):
            raise SandboxError(f"cannot check the network policy, as one probe cannot reach another. {APPLY}.")
        if await _reaches(open_pod, Shape.of(image, LIMITS), address, SANDBOX_TRIES):
            raise SandboxError(
                "the cluster does not enforce network policies: a sandbox reached another pod. "
                f"Use a network plugin that does, such as Calico or Cilium. {ACCEPT}."
            )


async def _reaches(open_pod: Open, shape: Shape, address: list[str], tries: int) -> bool:
    async with open_pod(shape, LIMITS) as sandbox:
        done = await sandbox.run(shlex.join(["python3", "-c", CONNECT, *address, str(tries)]))
    if done.exit_code != 0:
        raise SandboxError(f"cannot check the network policy, as its probe failed: {done.stderr.strip()[-300:]}")
    return done.stdout == "reached\n"


def _selects(selector: Manifest, labels: dict[str, str]) -> bool:
    has_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(_holds(expression, labels) for expression in selector.get("matchExpressions", []))


def _holds(expression: Manifest, labels: dict[str, str]) -> bool:
    value = labels.get(expression["key"])
    is_listed = value in expression.get("values", [])
    outcomes = {"In": is_listed, "NotIn": not is_listed, "Exists": value is not None, "DoesNotExist": value is None}
    return outcomes[expression["operator"]]
