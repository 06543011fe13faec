"""Starts an attempt as a Slurm job."""

from datetime import timedelta
from functools import cached_property

from django.utils import timezone

from apps.infrastructure.models import Cluster
from apps.infrastructure.slurm.api import SlurmApi
from apps.infrastructure.slurm.jobs import SlurmJob
from apps.infrastructure.slurm.request import Size, batch_script, sbatch_options, size_of
from apps.runs.services.waiting import Cutoff, Wait
from runtime.distributed.variables import START_SECONDS
from runtime.slurm.marks import CANNOT_START, TIME_IS_UP
from workers.launchers.protocol import Work
from workers.launchers.remote import RemoteLauncher

# Notes in the handover, which outlast Slurm's own memory of a job.
SUBMITTED = "submitted"
CANCELLED = "cancelled"
# Cancelled before it had begun any work, so its end is no failure.
WITHDRAWN = "withdrawn"
SHOWN_CHARACTERS = 1000
WAITING = "Waiting for Slurm"


class SlurmLauncher(RemoteLauncher):
    """The `Launcher` for a Slurm cluster. Each attempt is one job, which is found again by its name."""

    def __init__(self, work: Work, cluster: Cluster) -> None:
        super().__init__(work, cluster)
        self._settings = cluster.slurm_settings
        self._api = SlurmApi(self._settings)
        self.mailbox = self._handover.mailbox

    def start(self, launch: str, secrets: dict[str, str]) -> None:
        needs = self._work.needs()
        size = size_of(needs.spec, needs.roles, self._settings) if needs else Size()
        key = self._leave_instructions(launch, secrets)
        options = sbatch_options(self._settings, self.name, size, saves=self._work.noun == "run")
        self._api.submit(options, batch_script(self._settings, self.name, size, self._handover.url, key))
        self._handover.leave_note(SUBMITTED)

    @property
    def was_started(self) -> bool:
        if self._work.has_reported:
            return True
        return not self._handover.has_note(WITHDRAWN) and (self._job is not None or self._handover.has_note(SUBMITTED))

    @property
    def wait(self) -> Wait | None:
        job = self._job
        if job is None or job.has_ended or job.state == "COMPLETING":
            return None
        if job.state != "RUNNING":
            return Wait(WAITING, job.describe(), job.start if job.state == "PENDING" else None)
        # The set-up lines and Ray come before the first event.
        is_fresh = job.start is not None and timezone.now() - job.start < timedelta(seconds=START_SECONDS)
        return Wait("Starting", f"Slurm {job.describe()}") if is_fresh and not self._work.has_reported else None

    @property
    def cutoff(self) -> Cutoff | None:
        job = self._job
        subject = f"Slurm job {job.id}" if job else "The Slurm job"
        if job and job.is_preempted:
            return Cutoff(f"{subject} was pre-empted.", "preempted")
        if (job and job.state == "TIMEOUT") or self._handover.has_note(TIME_IS_UP):
            return Cutoff(f"{subject} reached its time limit of {self._settings.time_limit_minutes} minutes.", "time")
        if job and job.state == "CANCELLED" and not self._handover.has_note(CANCELLED):
            return Cutoff(f"{subject} was cancelled outside Rollhouse.", "cancelled")
        return None

    @property
    def refusal(self) -> str | None:
        if self._job is None or self._job.state != "FAILED" or self._work.has_reported:
            return None
        log = self._api.log_of(self.name)
        if not self._output:
            return f"Slurm job {self._job.id} failed, and wrote nothing to {log}. Check that its nodes see that folder."
        before, mark, cause = self._output.rpartition(CANNOT_START)
        return f"{mark}{cause}\nThe end of {log}:\n{before}".strip() if mark else None

    def is_alive(self) -> bool:
        return self._job is not None and not self._job.has_ended

    def interrupt(self) -> None:
        # A job that has not reported has nothing to save, and might not start for days.
        if self._work.has_reported:
            super().interrupt()
        else:
            self._handover.leave_note(WITHDRAWN)
            self.kill()

    def kill(self) -> bool:
        if self._job and self.is_alive() and self._job.state != "COMPLETING":
            self._handover.leave_note(CANCELLED)
            self._api.cancel(self._job)
        return not self.is_alive()

    def last_output(self) -> str:
        ending = f"Slurm job {self._job.id} ended as {self._job.state}." if self._job else ""
        return f"{self._output}\n{ending}".strip()

    @cached_property
    def _job(self) -> SlurmJob | None:
        """None if it never arrived, or ended so long ago that Slurm has forgotten it."""
        return None if self._is_written_off else self._api.job(self.name)

    @cached_property
    def _output(self) -> str:
        return "" if self._is_written_off else self._api.output(self.name, SHOWN_CHARACTERS)
