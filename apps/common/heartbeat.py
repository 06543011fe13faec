"""Tells whether the scheduler is keeping up, from the times of files in the home that the server's processes share."""

import time
from datetime import timedelta
from typing import Literal

from django.conf import settings

# The scheduler does a round every two seconds, or every ten while it is not busy.
LATE_AFTER = timedelta(seconds=30)
Moment = Literal["scheduled", "busy", "web-started", "worker-started"]


def record(moment: Moment) -> None:
    """Notes that the scheduler has just finished a round or is busy, or that a process has started."""
    settings.HOME.mkdir(mode=0o700, parents=True, exist_ok=True)
    (settings.HOME / moment).touch()


def scheduler_lateness() -> int | None:
    """Returns for how many seconds the scheduler has finished no round, or None if it is on time.

    The time before the web server started does not count, since the whole server may have been down.
    """
    seconds = _seconds_since("scheduled", "web-started")
    return int(seconds) if seconds is not None and seconds > LATE_AFTER.total_seconds() else None


def started_within(time_span: timedelta) -> bool:
    """Returns whether the web server or the worker started as lately as this."""
    seconds = _seconds_since("web-started", "worker-started")
    return seconds is not None and seconds < time_span.total_seconds()


def busy_within(time_span: timedelta) -> bool:
    """Returns whether the scheduler was asked for a round, or expected work, as lately as this."""
    seconds = _seconds_since("busy")
    return seconds is not None and seconds < time_span.total_seconds()


def _seconds_since(*moments: Moment) -> float | None:
    """Returns the seconds since the last of these moments, or None if none has come yet."""
    files = [settings.HOME / moment for moment in moments]
    return min((time.time() - file.stat().st_mtime for file in files if file.exists()), default=None)
