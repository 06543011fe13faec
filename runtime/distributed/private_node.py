"""Starts one node of a Ray that a single attempt has to itself, and exits when the node is up.

python -m runtime.distributed.private_node head|worker FOLDER CPUS GPUS

RAY_ADDRESS names the head. The node has no API server and no fixed port, so several can share a machine.
"""

import json
import os
import sys

from ray.scripts.scripts import start

from runtime.distributed import ray_compat
from runtime.distributed.node import address_facing

SYSTEM_CONFIG = {"enable_metrics_collection": False, "task_events_report_interval_ms": 0}


def start_node(role: str, folder: str, cpus: str, gpus: str) -> None:
    """Starts the node's processes. The caller has set Ray's variables."""
    head = os.environ.pop("RAY_ADDRESS")
    host, _, port = head.partition(":")
    if role == "head":
        address = host
        options = ["--head", f"--port={port}", f"--system-config={json.dumps(SYSTEM_CONFIG)}"]
    else:
        address = address_facing(host)
        options = [f"--address={head}"]
    options += [
        f"--node-ip-address={address}",
        f"--temp-dir={folder}",
        f"--num-cpus={cpus}",
        f"--num-gpus={gpus}",
        # Ray looks for TPUs at a cloud's metadata address, unless it is told how many there are.
        f"--resources={json.dumps({'TPU': 0})}",
        "--min-worker-port=0",
        "--max-worker-port=0",
        "--disable-usage-stats",
    ]
    # What an actor started, such as an inference server, ends with it.
    os.environ["RAY_process_group_cleanup_enabled"] = "1"  # noqa: SIM112
    ray_compat.keep_to_the_cluster(address)
    ray_compat.leave_out_the_dashboard()
    with ray_compat.awaiting_the_node(lambda: None):
        start.main(options, "ray start")


if __name__ == "__main__":
    start_node(*sys.argv[1:])
