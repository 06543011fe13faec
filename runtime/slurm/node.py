"""The task that `srun` starts on each node of a job. It joins the job's Ray, and passes on a notice of pre-emption.

python -m runtime.slurm.node HANDOVER_URL CPU_SLOTS GPUS

The head's node has a task too, because Slurm gives that notice only to the tasks of `srun`.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from tempfile import TemporaryDirectory
from typing import Literal

from runtime.launch.handover import Handover
from runtime.processes import TetheredProcess

# Slurm's name for the node that has Ray's head.
HEAD_VARIABLE = "ROLLHOUSE_SLURM_HEAD"


@contextmanager
def ray_node(role: Literal["head", "worker"], counts: list[str]) -> Iterator[None]:
    """Runs a node of the Ray at RAY_ADDRESS while the block lasts. It is ready when the block begins."""
    # Not TMPDIR: Ray puts sockets in this folder, and their paths must be short.
    with TemporaryDirectory(prefix="rollhouse-", dir="/tmp", ignore_cleanup_errors=True) as scratch:
        command = [sys.executable, "-P", "-m", "runtime.distributed.private_node", role, scratch, *counts]
        # It exits when the node is up, and leaves Ray's processes in its group.
        starter = TetheredProcess(command, stdout=subprocess.DEVNULL)
        try:
            if starter.wait():
                sys.exit(f"Ray did not start on {os.environ['SLURMD_NODENAME']}.")
            yield
        finally:
            os.killpg(starter.pid, signal.SIGKILL)


def run_task(handover: Handover, counts: list[str]) -> None:
    """Stays until the batch process closes this task's input."""
    is_head = os.environ["SLURMD_NODENAME"] == os.environ[HEAD_VARIABLE]
    signal.signal(signal.SIGTERM, lambda *_: handover.interrupt() if is_head else None)
    with nullcontext() if is_head else ray_node("worker", counts):
        sys.stdin.read()


if __name__ == "__main__":
    run_task(Handover(sys.argv[1]), sys.argv[2:])
