"""Every use of Ray's private API. Most of them keep Ray off the network where it has no switch for that."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray import _raylet
from ray._private import accelerators, node, ray_constants, services, utils
from ray._raylet import AuthenticationMode, get_authentication_mode  # type: ignore[attr-defined]

# Jobs, nodes and actors. One of the rest probes cloud metadata addresses and reports usage, and has no switch.
API_MODULES = "JobHead,NodeHead,StateHead"
DASHBOARD_AGENT_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")
POLL_SECONDS = 0.1


def keep_to_this_machine() -> None:
    """Makes the next `ray.init` start a private instance, on loopback. Call `set_ray_variables` first."""
    if get_authentication_mode() != AuthenticationMode.TOKEN:
        raise RuntimeError(
            "Ray read its settings before Rollhouse could ask for a token, so any local user could join this run. "
            "Start the run in a process that has not used Ray."
        )
    # Ray read this from the environment when it was imported.
    _replace(ray_constants, "ENABLE_RAY_CLUSTER", False)
    leave_out_the_dashboard()


def leave_out_the_dashboard() -> None:
    """Makes the next node start with no API server, and none of what serves one."""
    # The API server probes cloud metadata addresses, and no flag stops it. Nothing here needs it.
    _replace(node.Node, "start_api_server", lambda self, **options: None)
    # Nor the autoscaler, or what the node's agent does for a dashboard. They cost memory and a share of a core.
    _replace(node.Node, "start_monitor", lambda self: None)
    _replace(utils, "get_dashboard_dependency_error", lambda: ImportError("There is no dashboard."))


@contextmanager
def awaiting_the_node(check: Callable[[], None]) -> Iterator[None]:
    """Makes Ray wait for a node that it starts for as long as that is alive, or until `check` raises.

    By itself it waits a fixed 30 s, which is too short on a busy machine.
    """
    start_processes = node.Node.start_ray_processes

    def start_and_wait(self: Any) -> None:
        _settle_agent_ports(self)
        start_processes(self)
        try:
            _await_node(self, check)
        except BaseException:
            self.kill_all_processes(check_alive=False)  # `ray.shutdown` knows only a node that has started.
            raise

    _replace(node.Node, "start_ray_processes", start_and_wait)
    try:
        yield
    finally:
        _replace(node.Node, "start_ray_processes", start_processes)


def keep_to_the_cluster(address: str) -> None:
    """Makes the next `ray start` run a node at `address` that contacts only the other nodes."""
    start_process = services.start_ray_process

    def start_with_fewer_modules(command: list[str], kind: str, **options: Any) -> Any:
        if kind == ray_constants.PROCESS_TYPE_DASHBOARD:
            command = [*command, f"--modules-to-load={API_MODULES}"]
        return start_process(command, kind, **options)

    _replace(services, "start_ray_process", start_with_fewer_modules)
    # Only in this process, which is told its address. The others would dial a public DNS server to learn theirs.
    _replace(ray_constants, "ENABLE_RAY_CLUSTER", True)
    _replace(services, "get_node_ip_address", lambda *_: address)
    # One port less: nothing here uses Ray Client.
    _replace(node.Node, "start_ray_client_server", lambda self: None)


def has_cluster_packages() -> bool:
    """Says whether the packages that a node's API server needs are installed."""
    return not utils.get_dashboard_dependency_error()


def sees_gpus() -> bool:
    """Says whether a GPU driver on this machine reports any device. It does not import torch."""
    manager = accelerators.get_accelerator_manager_for_resource("GPU")
    return manager is not None and manager.get_current_node_num_accelerators() > 0


def _await_node(starting: Any, check: Callable[[], None]) -> None:
    while not (dead := starting.dead_processes()):
        if starting.get_gcs_client().get_all_node_info():
            return
        check()
        time.sleep(POLL_SECONDS)
    raise RuntimeError(f"its {dead[0][0]} ended.")


def _settle_agent_ports(starting: Any) -> None:
    """Tells the raylet its agents' ports beforehand. It would wait a fixed 15 s to hear of them, and then abort."""
    for name in DASHBOARD_AGENT_PORTS:
        # What that agent itself reports when there is no dashboard.
        _raylet.persist_port(starting.get_session_dir_path(), starting.node_id, name, -1)  # type: ignore[attr-defined]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        starting._ray_params.update(runtime_env_agent_port=probe.getsockname()[1])


def _replace(owner: Any, name: str, value: Any) -> None:
    """Replaces an attribute that must exist. Assigning to one that Ray has renamed would silently do nothing."""
    if not hasattr(owner, name):
        raise RuntimeError(
            f"Ray {ray.__version__} has no {owner.__name__}.{name}, which Rollhouse replaces to keep Ray off the "
            "network. Install the version of Ray that constraints.txt names."
        )
    setattr(owner, name, value)
