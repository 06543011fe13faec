"""What the first process of an attempt does on any cluster: it starts the driver or job, and outlives it."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from runtime.errors import InputError
from runtime.launch.handover import Handover, Instructions
from runtime.launch.inputs import EVENT_LOG, LAUNCH_FILE
from runtime.storage.home import home

POLL_SECONDS = 2
SERVER_PATIENCE_SECONDS = 60
# As in sysexits.h. The scheduler does not start such an attempt again.
MISCONFIGURED = 78


def take_instructions(handover: Handover, key: str) -> Instructions:
    """Returns what is to be started, or raises InputError if this node cannot reach the store or the server."""
    try:
        instructions = handover.take_instructions(key)
    except InputError:
        raise
    except Exception as error:  # Each kind of store has errors of its own.
        raise InputError(
            f"The cluster's head cannot read {handover.url} ({type(error).__name__}: {error}). "
            "Give every node the artifact store's address and credentials, as the server has them."
        ) from None
    if instructions.server_url:
        _wait_for_server(instructions.server_url)
    return instructions


@contextmanager
def working_folder(handover: Handover, instructions: Instructions) -> Iterator[Path]:
    """Gives the process's folder, with its launch file. After the block, its event log goes to the handover."""
    folder = home() / instructions.folder
    folder.mkdir(parents=True)
    (folder / LAUNCH_FILE).write_text(instructions.launch, "utf-8")
    yield folder
    if (folder / EVENT_LOG).exists():
        handover.leave_events(folder / EVENT_LOG)
    shutil.rmtree(folder, ignore_errors=True)


def command_of(instructions: Instructions, folder: Path) -> list[str]:
    """Returns the command line of the driver or job."""
    return [sys.executable, *instructions.arguments, str(folder / LAUNCH_FILE)]


def environment_of(instructions: Instructions) -> dict[str, str]:
    """Returns the environment variables of the driver or job."""
    return os.environ | instructions.secrets | {"ROLLHOUSE_HOME": str(home())}


def watch(process: "subprocess.Popen[bytes]", handover: Handover) -> None:
    """Waits for the process to end, and asks it to if the handover is interrupted."""
    is_told = False
    has_warned = False
    while process.poll() is None:
        try:
            if not is_told and handover.is_interrupted:
                process.terminate()
                is_told = True
        except Exception as error:  # The process may well outlast an outage of the store.
            if not has_warned:
                print(f"Cannot reach the artifact store: {error}", file=sys.stderr)
                has_warned = True
        with suppress(subprocess.TimeoutExpired):
            process.wait(POLL_SECONDS)


def _wait_for_server(server_url: str) -> None:
    """Without the server, a driver would train on unseen, and could not be steered."""
    server = httpx.URL(server_url).copy_with(path="/healthz", query=b"exclude=scheduler")
    deadline = time.monotonic() + SERVER_PATIENCE_SECONDS
    while True:
        try:
            httpx.get(server, trust_env=False).raise_for_status()
            return
        except httpx.HTTPError as error:
            if time.monotonic() > deadline:
                raise InputError(
                    f"The cluster's head cannot reach the server at {server} ({str(error).partition(chr(10))[0]}). "
                    "Correct the cluster's server_url, or start the server with a --host that the nodes reach."
                ) from None
        time.sleep(POLL_SECONDS)
