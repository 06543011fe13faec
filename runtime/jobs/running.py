"""Runs a job in this process, for a terminal or for a server."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rollhouse.event_log import EventLog
from runtime.distributed.variables import YIELDING_THREADS
from runtime.errors import InputError
from runtime.jobs.context import JobContext, Report
from runtime.jobs.events import JobFailed, JobFinished, PartFinished
from runtime.jobs.kinds import load_kind
from runtime.jobs.request import JobLaunch, JobRequest
from runtime.launch.channel import shipping
from runtime.launch.inputs import EVENT_LOG, SCRATCH
from runtime.tasks.stored_files import with_dataset_files
from runtime.telemetry.reporting import PhaseReporter
from runtime.usercode.pinning import unpack_code

logger = logging.getLogger(__name__)


def run_request(
    request: JobRequest,
    scratch: Path,
    report: Report,
    finish_part: Callable[[int, Mapping[str, Any]], None] = lambda number, result: None,
    parts_done: int = 0,
) -> Any:
    """Does a job and returns its result. `scratch` is an empty folder, which the caller removes."""
    os.environ |= YIELDING_THREADS  # Before torch is imported, which is when OpenMP reads it.
    kind = load_kind(request.options["kind"])
    if request.weights and request.weights_url:
        report("Checking the checkpoint", 0, 0)
        if damage := request.weights.damage_in(request.weights_url):
            raise InputError(f"The checkpoint of step {request.step} is damaged: {damage}. Choose another step.")
    spec = request.spec
    if spec and kind.needs_code:
        spec = unpack_code(spec, request.code_url, scratch)  # type: ignore[type-var]  # It is one of the two.
        spec = with_dataset_files(spec, request.dataset_urls)  # type: ignore[type-var]
    job = JobContext(
        request=request,
        unpacked=spec,
        scratch=scratch,
        report=report,
        finish_part=finish_part,
        parts_done=parts_done,
    )
    return asyncio.run(kind.run(job, kind.options.model_validate(request.options)))


def run_launch(launch: JobLaunch, folder: Path) -> None:
    """Does one attempt of a job in `folder`, and delivers its events to the server."""
    with closing(EventLog(folder / EVENT_LOG)) as log, shipping(log, launch.events_url, launch.attempt, _obey):
        run_with_log(launch, folder, log)


def run_with_log(launch: JobLaunch, folder: Path, log: EventLog) -> None:
    """Does one attempt of a job, and writes its progress and its ending to the log."""
    phase = PhaseReporter(log)

    def report(name: str, done: int, total: int) -> None:
        phase(name, done=done, total=total)

    def finish_part(number: int, result: Mapping[str, Any]) -> None:
        log.emit(PartFinished(number=number, result=dict(result)))

    # The launcher knows this folder, and empties it after a job that was killed. It can be as large as a model.
    (folder / SCRATCH).mkdir(exist_ok=True)
    try:
        with TemporaryDirectory(dir=folder / SCRATCH) as scratch:
            result = run_request(launch.request, Path(scratch), report, finish_part, launch.parts_done)
        log.emit(JobFinished(result=result))
    except InputError as error:
        log.emit(JobFailed(error=str(error)))
    except Exception as error:
        logger.exception("The job failed.")
        log.emit(JobFailed(error=f"{type(error).__name__}: {error}"))


def _obey(desired: dict[str, Any]) -> None:
    """Kills this process if the server says to exit. A job has nothing to save, and its launcher cleans up."""
    if desired["state"] == "exit":
        os.kill(os.getpid(), signal.SIGKILL)
