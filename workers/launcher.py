"""Starts a driver as a process on this machine. All that it knows of one lies in the attempt's folder."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from django.conf import settings

from apps.infrastructure.services import endpoints
from apps.runs.models import Attempt
from runtime.artifacts import write_atomically
from runtime.grading.judges import JUDGES_VARIABLE, encode_judges
from runtime.launch import TOKEN_VARIABLE, Launch
from runtime.spec import parse_spec

DRIVER_COMMAND = [sys.executable, "-m", "runtime.attempt"]
# A driver needs none of the control plane's credentials.
PRIVATE_VARIABLES = (
    "DATABASE_URL",
    "PGPASSWORD",
    "ROLLHOUSE_ALERT_WEBHOOK",
    "ROLLHOUSE_BROKER_URL",
    "ROLLHOUSE_SECRET_KEY",
    "ROLLHOUSE_TOKEN",
)
# Start times are worked out from the boot time, which moves a little when the clock is set.
CLOCK_SLACK_SECONDS = 60


@dataclass(frozen=True)
class LocalDriver:
    attempt: Attempt

    @property
    def folder(self) -> Path:
        return settings.HOME / "runs" / str(self.attempt.run_id) / f"attempt-{self.attempt.number}"

    @property
    def event_log(self) -> Path:
        return self.folder / "events.jsonl"

    @property
    def output(self) -> Path:
        return self.folder / "driver.log"

    @property
    def was_started(self) -> bool:
        return self._pid_file.exists()

    @property
    def _pid_file(self) -> Path:
        return self.folder / "pid"

    def start(self, token: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        launch_file = self.folder / "launch.json"
        launch_file.write_text(self._launch().model_dump_json(indent=2))
        environment = {name: value for name, value in os.environ.items() if name not in PRIVATE_VARIABLES}
        with self.output.open("ab") as output:
            # Its own session: it outlives the worker, and its descendants can be found without going by name.
            process = subprocess.Popen(
                [*DRIVER_COMMAND, str(launch_file)],
                cwd=self.folder,
                env=environment | {TOKEN_VARIABLE: token, JUDGES_VARIABLE: encode_judges(endpoints())},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        write_atomically(str(self._pid_file), f"{process.pid} {psutil.Process(process.pid).create_time()}".encode())
        threading.Thread(target=process.wait, name=f"reap {self.attempt}", daemon=True).start()

    def is_alive(self) -> bool:
        return any(process.pid == self._pid() for process in self._processes())

    def interrupt(self) -> None:
        """Asks it to checkpoint and exit."""
        for process in self._processes():
            if process.pid == self._pid():
                with suppress(psutil.NoSuchProcess):
                    process.terminate()

    def kill(self) -> bool:
        """Kills whatever is left of it. Returns whether all was already gone."""
        processes = self._processes()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return not processes

    def last_output(self, characters: int = 600) -> str:
        with suppress(FileNotFoundError), self.output.open("rb") as output:
            output.seek(max(self.output.stat().st_size - characters, 0))
            return output.read().decode(errors="replace").strip()
        return ""

    def _pid(self) -> int:
        return int(self._pid_file.read_text().split()[0])

    def _processes(self) -> list[psutil.Process]:
        if not self.was_started:
            return []
        session, started = self._pid(), float(self._pid_file.read_text().split()[1])
        members = []
        for pid in psutil.pids():
            with suppress(psutil.Error, ProcessLookupError, PermissionError):
                if os.getsid(pid) == session and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                    if pid == session and abs(process.create_time() - started) > CLOCK_SLACK_SECONDS:
                        return []  # The number now belongs to a stranger.
                    members.append(process)
        return members if started > psutil.boot_time() - CLOCK_SLACK_SECONDS else []

    def _launch(self) -> Launch:
        run = self.attempt.run
        return Launch(
            spec=parse_spec(run.spec),
            name=run.name,
            desired=run.revision.desired,
            dataset_urls={use.source: use.dataset.url for use in run.dataset_uses.all()},
            checkpoints_url=run.checkpoints_url,
            steps_url=run.steps_url,
            event_log=self.event_log,
            lock_file=self.folder.parent / ".lock",
            model_cache=settings.HOME / "models",
            events_url=f"{settings.SERVER_URL}/api/v1/runs/{run.pk}/events/",
            attempt=self.attempt.number,
        )
