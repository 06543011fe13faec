"""One node of a Ray cluster: `ray start`, less everything with which it would contact the outside."""

import json
import os
import socket
import sys
from pathlib import Path

from runtime.distributed.variables import set_ray_variables
from runtime.errors import InputError

SHORTEST_TOKEN = 16
DEFAULT_PORT = 6379


def run_head(address: str, port: int, api_port: int, cpus: int | None, gpus: int | None) -> None:
    """Runs a cluster's head node, with its job API, until the process is ended."""
    own = _resolve(address)
    _run(own, cpus, gpus, "--head", f"--port={port}", f"--dashboard-host={own}", f"--dashboard-port={api_port}")


def run_worker(head: str, address: str | None, cpus: int | None, gpus: int | None) -> None:
    """Runs a node that joins the head at `head`, which is HOST or HOST:PORT, until the process is ended."""
    host, _, port = head.partition(":")
    if port and not (port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"Name the head as HOST or HOST:PORT; got '{head}'.")
    target = (_resolve(host), int(port or DEFAULT_PORT))
    _run(_resolve(address) if address else _facing(target), cpus, gpus, "--address={}:{}".format(*target))


def address_facing(host: str) -> str:
    """Returns the address at which another machine sees this one. Nothing is sent."""
    return _facing((_resolve(host), DEFAULT_PORT))


def _run(address: str, cpus: int | None, gpus: int | None, *options: str) -> None:
    if len(os.environ.get("RAY_AUTH_TOKEN", "")) < SHORTEST_TOKEN:
        raise InputError(
            f"Set RAY_AUTH_TOKEN to one secret of at least {SHORTEST_TOKEN} characters on every node: whoever has it "
            "can run anything on the cluster. `openssl rand -hex 32` makes one."
        )
    # A job's `python` is this one.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # What an actor started, such as an inference server, ends with it.
    os.environ["RAY_process_group_cleanup_enabled"] = "1"  # noqa: SIM112
    set_ray_variables()
    from runtime.distributed import ray_compat  # It imports Ray, which is slow, so bad input is refused first.

    if not ray_compat.has_cluster_packages():
        raise InputError("A node needs more packages. Install Rollhouse with its `cluster` extra.")
    ray_compat.keep_to_the_cluster(address)
    counts = [f"--num-{kind}={count}" for kind, count in (("cpus", cpus), ("gpus", gpus)) if count is not None]
    # Ray looks for TPUs at a cloud's metadata address, unless it is told how many there are.
    fixed = [
        f"--node-ip-address={address}",
        f"--resources={json.dumps({'TPU': 0})}",
        "--disable-usage-stats",
        "--block",
    ]
    from ray.scripts.scripts import start

    start.main([*options, *counts, *fixed], "ray start")


def _resolve(host: str) -> str:
    try:
        return socket.gethostbyname(host)
    except (OSError, UnicodeError):
        raise InputError(f"Cannot find the address of '{host}'. Give an IPv4 address, or a name for one.") from None


def _facing(target: tuple[str, int]) -> str:
    """Returns this machine's address on the way to `target`. Nothing is sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect(target)
        except OSError as error:
            raise InputError(f"There is no way from here to the node at {target[0]}: {error.strerror}.") from None
        return probe.getsockname()[0]
