"""What a run's own events do to it. The caller holds the run's row lock, and saves the run and the attempt."""

from dataclasses import dataclass
from datetime import datetime

from apps.background import enqueue
from apps.runs.models import Attempt, Checkpoint, LogLine, Notice, Run, Status
from apps.runs.services.attempts import settle
from runtime.telemetry import events


@dataclass
class Reports:
    run: Run
    attempt: Attempt
    # A superseded attempt still adds to the history, but changes nothing else.
    is_current: bool

    def record(self, event: events.AnyEvent, time: datetime) -> None:
        match event:
            case events.Started():
                self._started(event)
            case events.Metrics(step=step):
                self._reached(step)
            case events.Log(level=level, text=text):
                self._log(time, level, text)
            case events.Notice(text=text):
                Notice.objects.create(run=self.run, time=time, step=self.attempt.last_step or 0, text=text)
                self._log(time, "notice", text)
            case events.Ended():
                self._ended(event, time)
            case _ if not self.is_current:
                pass
            case events.Phase():
                self.run.phase = event.model_dump(exclude={"kind"}) | {"time": time.timestamp()}
            case events.RevisionApplied(revision=revision, step=step):
                self.run.revisions.filter(number__lte=revision, applied_step=None).update(applied_step=step)
            case _ if self.run.external:
                pass  # Its checkpoints are not in this server's store.
            case events.CheckpointSaved(step=step, size=size):
                Checkpoint.objects.update_or_create(
                    run=self.run, step=step, defaults={"size": size}, create_defaults={"size": size, "created": time}
                )
            case events.CheckpointRemoved(step=step):
                self.run.checkpoints.filter(step=step).delete()

    def _started(self, event: events.Started) -> None:
        self.attempt.packages = event.packages
        self.attempt.first_step, self.attempt.last_step = event.step + 1, event.step
        if self.is_current:
            self.run.step = event.step
            self.run.checkpoints.filter(step__gt=event.step).delete()
            self.run.revisions.filter(applied_step__gt=event.step).update(applied_step=None)
            if self.run.status == Status.STARTING:
                self.run.status = Status.RUNNING

    def _reached(self, step: int) -> None:
        attempt = self.attempt
        if attempt.first_step is None:
            attempt.first_step = step  # Another trainer need not say where it started.
        attempt.last_step = max(attempt.last_step or 0, step)
        if self.is_current:
            self.run.step = attempt.last_step

    def _ended(self, event: events.Ended, time: datetime) -> None:
        self.attempt.outcome, self.attempt.reason = event.outcome, event.reason
        level = "error" if event.outcome is events.Outcome.FAILED else "notice"
        self._log(time, level, f"Attempt {self.attempt.number} {event.outcome}. {event.reason}".strip())
        if self.run.external and self.is_current:
            settle(self.run, self.attempt)
        else:
            enqueue("reconcile")  # The status changes once its processes are gone.

    def _log(self, time: datetime, level: str, text: str) -> None:
        LogLine.objects.create(run=self.run, time=time, level=level, text=text)
