"""What Ray Jobs runs on a cluster's head: it starts a driver or a job, and outlives it to hand its event log back.

python -m runtime.ray_job HANDOVER_URL
"""

import os
import signal
import subprocess
import sys

from runtime.errors import InputError
from runtime.launch.handover import KEY_VARIABLE, Handover
from runtime.launch.supervising import (
    MISCONFIGURED,
    command_of,
    environment_of,
    take_instructions,
    watch,
    working_folder,
)


def run_job(handover: Handover, key: str) -> int:
    """Runs the process that the handover describes to its end, and returns an exit code."""
    instructions = take_instructions(handover, key)
    with working_folder(handover, instructions) as folder:
        process = subprocess.Popen(command_of(instructions, folder), cwd=folder, env=environment_of(instructions))
        # Ray's stop is the scheduler's last resort, and leaves no time for a checkpoint.
        signal.signal(signal.SIGTERM, lambda *_: process.kill())
        watch(process, handover)
    return 1 if process.returncode else 0


if __name__ == "__main__":
    try:
        sys.exit(run_job(Handover(sys.argv[1]), os.environ.pop(KEY_VARIABLE)))
    except InputError as problem:
        print(problem, file=sys.stderr)
        sys.exit(MISCONFIGURED)
