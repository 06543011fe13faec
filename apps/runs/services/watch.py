"""When a driver counts as lost, and what is said of it."""

from datetime import timedelta

from django.utils import timezone

from apps.runs.models import Attempt, Status
from apps.runs.services.attempts import close_attempt
from runtime.telemetry.events import Outcome

# How long a driver that should exit may stay silent before it is killed. Saving a large model is silent.
GRACE = timedelta(minutes=5)
DIED = "The driver ended without a word: it was killed, ran out of memory, or the machine restarted."


def overdue(attempt: Attempt) -> str | None:
    """Why a driver that is still alive must be killed, if it must."""
    if attempt.run.status == Status.STOPPING or (attempt.run.rollback_to is not None and not attempt.is_the_rollback):
        is_late = timezone.now() - max(attempt.last_event, attempt.run.revision.created) > GRACE
    else:
        is_late = bool(attempt.outcome) and timezone.now() - attempt.last_event > GRACE
    return "The driver did not exit when it should have." if is_late else None


def close_lost_attempt(attempt: Attempt, problem: str, last_output: str) -> None:
    cure = "Resume the run to go on from its last checkpoint."
    close_attempt(
        attempt, Outcome.FAILED, f"{problem} {cure}" + (f"\nIts last output:\n{last_output}" if last_output else "")
    )
