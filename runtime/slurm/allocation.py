"""The batch process of a Slurm job. It starts Ray on the job's nodes, and runs a driver or a job there.

python -m runtime.slurm.allocation HANDOVER_URL [CPU_SLOTS GPUS]

The two counts are what each node offers to Ray. Without them, no Ray is started.
"""

import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from runtime.distributed.node import address_facing
from runtime.distributed.variables import set_ray_variables
from runtime.errors import InputError
from runtime.judges.client import JUDGES_VARIABLE
from runtime.launch import supervising
from runtime.launch.handover import KEY_VARIABLE, Handover
from runtime.processes import TetheredProcess
from runtime.slurm.marks import CANNOT_START, TIME_IS_UP, WARNING_SIGNAL
from runtime.slurm.node import HEAD_VARIABLE, ray_node

STEP_EXIT_SECONDS = 10
# The `srun` that runs a task on each node.
Step = subprocess.Popen[bytes]


class Allocation:
    """One Slurm job, from the inside.

    Ray and the driver each have a process group of their own. Slurm's SIGTERM therefore reaches only this process and
    the tasks of `srun`, and the workers stay alive for the driver's last checkpoint.
    """

    def __init__(self, handover: Handover, counts: list[str]) -> None:
        self._handover = handover
        self._counts = counts
        self._process: TetheredProcess | None = None
        self._is_ending = False

    def run(self, key: str) -> int:
        """Runs the process that the handover describes to its end, and returns an exit code."""
        signal.signal(signal.SIGTERM, lambda *_: self._end())
        signal.signal(signal.Signals[f"SIG{WARNING_SIGNAL}"], lambda *_: self._end_in_time())
        instructions = supervising.take_instructions(self._handover, key)
        # The rollout hosts ask the judges, and inherit their environment from Ray.
        os.environ[JUDGES_VARIABLE] = instructions.secrets[JUDGES_VARIABLE]
        with (
            _private_ray(self._handover, self._counts) if self._counts else nullcontext() as step,
            supervising.working_folder(self._handover, instructions) as folder,
        ):
            command = supervising.command_of(instructions, folder)
            self._process = TetheredProcess(command, cwd=folder, env=supervising.environment_of(instructions))
            if self._is_ending:
                self._process.terminate()  # The signal came while Ray was starting.
            if step:
                threading.Thread(target=self._watch_step, args=[step, self._process], daemon=True).start()
            supervising.watch(self._process, self._handover)
        return 1 if self._process.returncode else 0

    def _end(self) -> None:
        """Asks the driver to save a checkpoint and exit."""
        self._is_ending = True
        if self._process:
            self._process.terminate()

    def _end_in_time(self) -> None:
        self._end()
        # On a thread, since the signal may have come in the middle of another call to the store.
        threading.Thread(target=self._handover.leave_note, args=[TIME_IS_UP]).start()

    def _watch_step(self, step: Step, process: TetheredProcess) -> None:
        """Kills the driver if a node's task fails. It would otherwise wait for that node until the time limit."""
        step.wait()
        if not self._is_ending and process.returncode is None:
            print(f"The task of a node has ended, and srun exited with {step.returncode}.", file=sys.stderr)
            process.kill()


@contextmanager
def _private_ray(handover: Handover, counts: list[str]) -> Iterator[Step]:
    """Starts Ray's head here, and gives the `srun` of a task on every node. The other nodes join in their own time."""
    address = _own_address()
    with socket.create_server((address, 0)) as probe:
        port = probe.getsockname()[1]
    # The port and the token are the job's own, because other jobs may have Rays on the same nodes.
    os.environ |= {"RAY_ADDRESS": f"{address}:{port}", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    os.environ[HEAD_VARIABLE] = os.environ["SLURMD_NODENAME"]
    set_ray_variables()
    task = [sys.executable, "-P", "-m", "runtime.slurm.node", handover.url, *counts]
    with ray_node("head", counts):
        step = subprocess.Popen(["srun", *_step_options(), *task], stdin=subprocess.PIPE, process_group=0)
        yield step
        # The tasks end when their input does. Slurm kills any that is late when this process has ended.
        assert step.stdin is not None
        step.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            step.wait(STEP_EXIT_SECONDS)


def _step_options() -> list[str]:
    nodes = os.environ["SLURM_JOB_NUM_NODES"]
    # From Slurm 22.05 on, srun does not take the CPUs of a task from its job.
    cpus = os.environ["SLURM_CPUS_PER_TASK"]
    sizes = [f"--nodes={nodes}", f"--ntasks={nodes}", f"--cpus-per-task={cpus}"]
    return [*sizes, "--export=ALL", "--kill-on-bad-exit=1", "--input=all", "--mpi=none", "--quiet"]


def _own_address() -> str:
    """Returns the address at which the job's other nodes reach this one. A job on one node stays on loopback."""
    if os.environ["SLURM_JOB_NUM_NODES"] == "1":
        return "127.0.0.1"
    # Not this node's own name, which /etc/hosts often gives a loopback address.
    command = ["scontrol", "--oneliner", "show", "node", os.environ["SLURM_JOB_NODELIST"]]
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    addresses = dict(re.findall(r"^NodeName=(\S+) .*?\bNodeAddr=(\S+)", listing, re.MULTILINE))
    return address_facing(next(address for name, address in addresses.items() if name != os.environ["SLURMD_NODENAME"]))


if __name__ == "__main__":
    try:
        sys.exit(Allocation(Handover(sys.argv[1]), sys.argv[2:]).run(os.environ.pop(KEY_VARIABLE)))
    except InputError as problem:
        print(CANNOT_START, problem, file=sys.stderr)
        sys.exit(supervising.MISCONFIGURED)
