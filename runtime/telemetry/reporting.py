"""Writes phases and log records to the event log."""

import logging
import time
from typing import Literal

from rollhouse.event_log import EventLog
from rollhouse.events import Log, Phase

PROGRESS_SECONDS = 2.0


class PhaseReporter:
    """Reports each new phase at once, and progress within one at most once in `PROGRESS_SECONDS`."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._last: Phase | None = None
        self._last_time = 0.0

    def __call__(
        self, name: str, detail: str = "", done: int | None = None, total: int | None = None, unit: str = ""
    ) -> None:
        phase = Phase(name=name, detail=detail, done=done, total=total, unit=unit)
        now = time.monotonic()
        same_phase = self._last is not None and (self._last.name, self._last.detail) == (name, detail)
        if phase != self._last and (not same_phase or now - self._last_time >= PROGRESS_SECONDS):
            self._last = phase
            self._last_time = now
            self._log.emit(phase)


class EventLogHandler(logging.Handler):
    """Makes the driver's log records into events."""

    def __init__(self, log: EventLog) -> None:
        super().__init__(logging.INFO)
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        level: Literal["info", "warning", "error"] = "info"
        if record.levelno >= logging.ERROR:
            level = "error"
        elif record.levelno > logging.INFO:
            level = "warning"
        try:
            self._log.emit(Log(level=level, text=self.format(record)))
        except OSError:  # A full disk must not end the thread that only wanted to report something.
            self.handleError(record)
