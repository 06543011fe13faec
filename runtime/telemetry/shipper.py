import logging
import threading
import time
from collections.abc import Callable

import httpx

from runtime.telemetry.desired import DesiredState
from runtime.telemetry.log import EventLog, LogReader

logger = logging.getLogger(__name__)
POLL_SECONDS = 0.2
HEARTBEAT_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 5.0


class Shipper:
    """Posts the event log to the control plane until it is acknowledged, and passes on the desired state.

    It reads from the file and not from memory, so an outage of any length costs only disk.
    """

    def __init__(
        self, log: EventLog, url: str, token: str, attempt: int, on_desired: Callable[[DesiredState], None]
    ) -> None:
        self.acked = 0
        self.failures = 0  # In a row.
        self._log, self._reader = log, LogReader(log.path)
        self._url, self._attempt, self._on_desired = url, attempt, on_desired
        # A proxy set for model downloads must not see this traffic.
        self._client = httpx.Client(headers={"Authorization": f"Bearer {token}"}, timeout=30, trust_env=False)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="shipper", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self, patience: float = 5.0) -> None:
        """Waits a little for the last events. What is still unsent stays in the log, where the launcher finds it."""
        deadline = time.monotonic() + patience
        while self.acked < self._log.last_seq and time.monotonic() < deadline:
            time.sleep(0.05)
        self._closing.set()

    def _run(self) -> None:
        last_post = float("-inf")
        with self._client:
            while not self._closing.wait(min(POLL_SECONDS * 2 ** min(self.failures, 8), LONGEST_RETRY_SECONDS)):
                if self.acked < self._log.last_seq or time.monotonic() - last_post >= HEARTBEAT_SECONDS:
                    last_post = time.monotonic()
                    self._post()

    def _post(self) -> None:
        body = {"attempt": self._attempt, "events": self._reader.after(self.acked)}
        try:
            reply = self._client.post(self._url, json=body).raise_for_status().json()
            acked, desired = int(reply["acked"]), DesiredState.model_validate(reply["desired"])
        except (httpx.HTTPError, ValueError, KeyError) as error:
            self.failures += 1
            if self.failures == 1:
                logger.warning("Cannot reach the control plane (%s). Training goes on; events wait on disk.", error)
            return
        if self.failures:
            logger.info("Reached the control plane again, after %d tries.", self.failures)
        self.acked, self.failures = acked, 0
        self._on_desired(desired)
