"""Carries events and desired state through the artifact store, for a process that cannot reach the server.

The process posts each batch of events as a file, which the scheduler stores and removes. The scheduler's reply is one
file, which holds the newest desired state.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runtime.storage import artifacts

# A network file system may lose sight of a file for a moment while it is replaced.
REPLY_PATIENCE_SECONDS = 90


class Mailbox:
    """The folder through which one attempt and the scheduler talk."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._posts = f"{url}/posts"
        self._reply = f"{url}/reply.json"
        self._last_reply: dict[str, Any] | None = None
        self._last_heard = 0.0

    def post(self, events: list[dict[str, Any]]) -> None:
        """Leaves a batch for the scheduler. An empty one says that the process is alive."""
        # Files of one name have one content, so nothing is lost if the scheduler removes one that was written twice.
        # It also keeps the empty batches from piling up while the server is down.
        first, last = (events[0]["seq"], events[-1]["seq"]) if events else (0, 0)
        artifacts.write_atomically(f"{self._posts}/{first:012}-{last:012}.json", json.dumps(events).encode())

    def desired(self) -> dict[str, Any] | None:
        """Returns the newest desired state, or None if the scheduler has not replied yet.

        The scheduler removes the mailbox when it gives an attempt up, so a reply that stays away means `exit`.
        """
        if reply := self._read_reply():
            self._last_reply = reply
            self._last_heard = time.monotonic()
        elif self._last_reply and time.monotonic() - self._last_heard > REPLY_PATIENCE_SECONDS:
            return self._last_reply | {"state": "exit"}
        return self._last_reply

    def batches(self) -> list[str]:
        """Returns the names of the batches that are waiting, the oldest first."""
        return sorted(name for name in artifacts.list_folder(self._posts) if name.endswith(".json"))

    @contextmanager
    def taking(self, names: list[str]) -> Iterator[list[dict[str, Any]]]:
        """Gives the events of these batches, and removes the batches if the block ends well."""
        yield [event for name in names for event in json.loads(artifacts.read(f"{self._posts}/{name}"))]
        for name in names:
            artifacts.remove(f"{self._posts}/{name}")

    def reply(self, desired: dict[str, Any]) -> None:
        """Leaves the desired state for the process."""
        if desired != self._read_reply():
            artifacts.write_atomically(self._reply, json.dumps(desired).encode())

    def _read_reply(self) -> dict[str, Any] | None:
        try:
            return json.loads(artifacts.read(self._reply))
        except FileNotFoundError:
            return None
