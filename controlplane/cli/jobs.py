"""Runs a job from a terminal, either in this process or on a server, and prints its progress."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from controlplane.cli.client import Api
from runtime.errors import InputError
from runtime.spec import RunSpec

if TYPE_CHECKING:
    from runtime.jobs.request import JobOptions
    from runtime.spec.tasks import TaskSpec


class Progress:
    """Prints each phase once, and each tenth of it."""

    def __init__(self) -> None:
        self._shown = ""

    def __call__(self, phase: str, done: int, total: int) -> None:
        line = f"{phase} ({10 * (10 * done // total)}%)" if total >= 20 else phase
        if phase and line != self._shown:
            click.echo(line, err=True)
            self._shown = line


def run_here(
    spec: "RunSpec | TaskSpec | None",
    options: "JobOptions",
    folder: Path,
    code: Path,
    step: int = 0,
    weights: Path | None = None,
) -> dict[str, Any]:
    """Does a job in this process, and returns its result. `folder` takes its files, and `code` keeps snapshots."""
    from runtime.jobs.kinds import load_kind
    from runtime.jobs.request import JobRequest
    from runtime.jobs.running import run_request
    from runtime.judges.client import configured_judges
    from runtime.launch.resolution import check_judges, pin_for_sampling
    from runtime.usercode.pinning import pin_code

    if spec and load_kind(options.kind).needs_code:
        check_judges(spec, configured_judges())
        spec = pin_code(pin_for_sampling(spec), str(code)) if isinstance(spec, RunSpec) else pin_code(spec, str(code))
    request = JobRequest(
        options=options.model_dump(mode="json"),
        spec=spec,
        step=step,
        weights_url=str(weights) if weights else None,
        code_url=str(code),
        url=str(folder),
    )
    with TemporaryDirectory(prefix="rollhouse-job-") as scratch:
        return run_request(request, Path(scratch), Progress())


def wait_for_job(api: Api, job_id: int) -> dict[str, Any]:
    """Prints the progress of a job on a server until it ends, and returns its result."""
    progress = Progress()
    while (job := api.get(f"jobs/{job_id}/"))["status"] in ("queued", "running"):
        progress(job["phase"] or f"Job {job_id} is {job['status']}", job["done"], job["total"])
        time.sleep(0.5)
    if job["status"] != "finished":
        raise InputError(job["error"] or f"Job {job_id} was {job['status']}.")
    return api.get(f"jobs/{job_id}/result/")
