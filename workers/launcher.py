"""Starts drivers and jobs as processes on this machine."""

import sys
from pathlib import Path

from django.conf import settings

from apps.infrastructure.services import endpoints
from apps.runs.models import Attempt, Job
from apps.runs.services.code import code_store
from runtime.grading.judges import JUDGES_VARIABLE, encode_judges
from runtime.jobs.order import SCRATCH_VARIABLE
from runtime.launch import TOKEN_VARIABLE, Launch
from runtime.spec import parse_spec
from workers.processes import LocalProcess

DRIVER_COMMAND = [sys.executable, "-m", "runtime.attempt"]
JOB_COMMAND = [sys.executable, "-m", "runtime.jobs"]


class LocalJob(LocalProcess):
    def __init__(self, job: Job) -> None:
        super().__init__(settings.HOME / "jobs" / str(job.pk), "job.log")
        self.job = job

    def start(self) -> None:
        # Its scratch files can be as large as a model, and a job that is killed cannot remove them itself.
        self.scratch.mkdir(parents=True, exist_ok=True)
        variables = {JUDGES_VARIABLE: encode_judges(endpoints()), SCRATCH_VARIABLE: str(self.scratch)}
        self.spawn(JOB_COMMAND, self.job.order.model_dump_json(), variables)

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"


class LocalDriver(LocalProcess):
    def __init__(self, attempt: Attempt) -> None:
        super().__init__(settings.HOME / "runs" / str(attempt.run_id) / f"attempt-{attempt.number}", "driver.log")
        self.attempt = attempt

    @property
    def event_log(self) -> Path:
        return self.folder / "events.jsonl"

    def start(self, token: str) -> None:
        secrets = {TOKEN_VARIABLE: token, JUDGES_VARIABLE: encode_judges(endpoints())}
        self.spawn(DRIVER_COMMAND, self._launch().model_dump_json(indent=2), secrets)

    def _launch(self) -> Launch:
        run = self.attempt.run
        return Launch(
            spec=parse_spec(run.spec),
            name=run.name,
            desired=run.revision.desired,
            dataset_urls={use.source: use.dataset.url for use in run.dataset_uses.all()},
            checkpoints_url=run.checkpoints_url,
            steps_url=run.steps_url,
            code_url=code_store(),
            from_step=self.attempt.rollback_to,
            event_log=self.event_log,
            lock_file=self.folder.parent / ".lock",
            model_cache=settings.HOME / "models",
            events_url=f"{settings.SERVER_URL}/api/v1/runs/{run.pk}/events/",
            attempt=self.attempt.number,
        )
