"""Logs a run of any trainer to a Rollhouse server."""

import atexit
import logging
import os
import re
import sys
from collections.abc import Mapping
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from rollhouse.errors import InputError
from rollhouse.event_log import EventLog, LogReader
from rollhouse.events import Ended, Event, Metrics, Notice, Outcome, Phase, Started
from rollhouse.rest import Refused, RestClient
from rollhouse.shipper import Shipper

logger = logging.getLogger(__name__)


class RunFolder:
    """A run's events on disk, one file for each attempt, and the server that they go to."""

    def __init__(self, folder: Path, server: RestClient) -> None:
        self.path = folder
        self._server = server
        self._run_id: int | None = None
        self._delivered: set[int] = set()
        self.desired = "running"

    @property
    def attempts(self) -> list[int]:
        """The numbers of the attempts that have a log here, in order."""
        return sorted(int(file.stem.removeprefix("attempt-")) for file in self.path.glob("attempt-*.jsonl"))

    def log_of(self, attempt: int) -> Path:
        """Returns the path of an attempt's event log."""
        return self.path / f"attempt-{attempt}.jsonl"

    def run_id(self) -> int:
        """Returns the run's id on the server.

        The run is made at the first contact, which may be long after training began. It is asked for by the folder's
        key, so a reply that was lost makes no second run, and another server gets a run of its own.
        """
        if self._run_id is None:
            self._run_id = self._id_from_before_keys() or self._ask_by_key()
            self._write("server", self._server.url)
            self._write("id", str(self._run_id))
        return self._run_id

    def _ask_by_key(self) -> int:
        if not (self.path / "key").exists():
            self._write("key", uuid4().hex)
        body = {"name": self._read("name"), "external": True, "key": self._read("key")}
        return self._server.post("runs/", json=body)["id"]

    def _id_from_before_keys(self) -> int | None:
        """Returns the id that an earlier release left in the folder, unless it is plainly not of this server."""
        if self._read("key") or not self._read("id") or self._read("server") not in ("", self._server.url):
            return None
        try:
            run = self._server.get(f"runs/{int(self._read('id'))}/")
        except Refused as refusal:
            if refusal.status == HTTPStatus.NOT_FOUND:
                return None
            raise
        return run["id"] if run["external"] else None

    def _read(self, name: str) -> str:
        file = self.path / name
        return file.read_text() if file.exists() else ""

    def _write(self, name: str, text: str) -> None:
        draft = self.path / f".{name}.draft"
        draft.write_text(text)
        draft.replace(self.path / name)

    def deliver(self, attempt: int, events: list[dict[str, Any]]) -> int:
        """Sends events, after all those of earlier attempts. Returns the highest `seq` that the server has stored."""
        for earlier in self.attempts:
            if earlier < attempt:
                self.deliver_all(earlier)
        acked, desired = self._server.post_events(f"runs/{self.run_id()}/events/", attempt, events)
        self.desired = desired["state"]
        return acked

    def deliver_all(self, attempt: int) -> None:
        """Sends whatever the server lacks of an attempt that has ended."""
        if attempt not in self._delivered:
            reader = LogReader(self.log_of(attempt))
            acked = self.deliver(attempt, [])
            while events := reader.after(acked):
                acked = self.deliver(attempt, events)
            self._delivered.add(attempt)


class Logger:
    """Logs a run's metrics to a Rollhouse server.

    Each call writes to a file and returns, and a thread sends the file on. So an outage neither slows training nor
    loses anything. To go on with a run after a restart, give the same `folder`, and the `step` of the checkpoint.
    """

    def __init__(
        self,
        name: str,
        url: str | None = None,
        token: str | None = None,
        folder: str | Path | None = None,
        step: int | None = None,
    ) -> None:
        url = url or os.environ.get("ROLLHOUSE_URL")
        token = token or os.environ.get("ROLLHOUSE_TOKEN")
        if not url or not token:
            raise InputError("Set ROLLHOUSE_URL and ROLLHOUSE_TOKEN. `rollhouse token` prints a token.")
        path = Path(folder) if folder else unused_folder(Path("rollhouse-runs"), name)
        self._folder = RunFolder(path, RestClient(url, token))
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "name").write_text(" ".join(name.split())[:100] or "run")
        attempt = max(self._folder.attempts, default=0) + 1
        self._log = EventLog(self._folder.log_of(attempt))
        self._shipper = Shipper(self._log, partial(self._folder.deliver, attempt))
        self._shipper.start()
        self._finished = False
        # The last request to stop or pause that the trainer has seen. If it then ends, it has obeyed.
        self._request_seen: Outcome | None = None
        atexit.register(self._finish_at_exit)
        if step is not None:
            self.emit(Started(step=step))

    @property
    def folder(self) -> Path:
        """The folder in which the run's events are kept."""
        return self._folder.path

    @property
    def should_stop(self) -> bool:
        """Whether someone has pressed Stop on the run's page. It is for the trainer to obey."""
        return self._is_wanted(Outcome.STOPPED)

    @property
    def should_pause(self) -> bool:
        """Whether someone has asked for a pause, by the API or the command line. To obey, save and end."""
        return self._is_wanted(Outcome.PAUSED)

    def log(self, values: Mapping[str, Any], step: int) -> None:
        """Records the metrics of a step.

        A value can be whatever `float` takes, such as a tensor of one element. Text, lists and None are left out.
        """
        named = [(str(tag)[:250], _number(value)) for tag, value in values.items()]
        numbers = {tag: number for tag, number in named if tag and number is not None}
        self.emit(Metrics(step=int(step), values=numbers))

    def notice(self, text: str) -> None:
        """Posts a notice on the run's page."""
        self.emit(Notice(text=text))

    def phase(self, name: str, done: int | None = None, total: int | None = None, unit: str = "") -> None:
        """Shows what the trainer is doing now, and optionally how far it has got."""
        self.emit(Phase(name=name, done=done, total=total, unit=unit))

    def emit(self, event: Event) -> None:
        """Records an event of any kind. docs/reference/rest-api.md lists the kinds."""
        self._log.emit(event)

    def finish(self, outcome: str = "finished", reason: str = "", patience: float = 30) -> None:
        """Ends the run, and waits up to `patience` seconds for the last events to arrive."""
        if self._finished:
            return
        self._finished = True
        self.emit(Ended(outcome=Outcome(outcome), reason=reason))
        self._shipper.close(patience)
        self._log.close()
        if self._shipper.acked < self._log.last_seq:
            logger.warning("Some events are not on the server. Send them with: rollhouse runs sync %s", self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self._finish_after(error)

    def _is_wanted(self, outcome: Outcome) -> bool:
        is_wanted = self._folder.desired == outcome
        if is_wanted:
            self._request_seen = outcome
        return is_wanted

    def _finish_at_exit(self) -> None:
        self._finish_after(getattr(sys, "last_value", None))

    def _finish_after(self, error: BaseException | None) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.finish(self._folder.desired if self._folder.desired == self._request_seen else "finished")
        else:
            self.finish("failed", f"{type(error).__name__}: {error}"[:1000])


def folder_name(name: str) -> str:
    """Returns a run's name with only the characters that are safe in a path."""
    return re.sub(r"[^\w-]+", "-", name).strip("-")[:80] or "run"


def unused_folder(parent: Path, name: str) -> Path:
    """Returns the first path of the form `parent/NAME-N` that does not exist yet."""
    number = 1
    while (folder := parent / f"{folder_name(name)}-{number}").exists():
        number += 1
    return folder


def _number(value: Any) -> float | None:
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None
