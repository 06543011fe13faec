"""Starts an attempt as a process on this machine. All that is known of the process lies in its folder."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import psutil
from django.conf import settings

from runtime.launch.inputs import EVENT_LOG, LAUNCH_FILE, SCRATCH
from runtime.processes import environment_without_secrets
from runtime.storage.artifacts import write_atomically
from workers.launchers.protocol import Work

# Start times are worked out from the boot time, which moves a little when the clock is set.
CLOCK_SLACK_SECONDS = 60


class LocalLauncher:
    """The `Launcher` for the server's own machine."""

    refusal = mailbox = wait = cutoff = None

    def __init__(self, work: Work) -> None:
        self._work = work
        self.events_url = f"{settings.SERVER_URL}{work.events_route}"
        self.folder: Path = settings.HOME / f"{work.noun}s" / str(work.id) / f"attempt-{work.attempt}"
        self.output = self.folder / ("driver.log" if work.noun == "run" else "job.log")
        self._pid_file = self.folder / "pid"

    @property
    def was_started(self) -> bool:
        return self._pid_file.exists()

    def start(self, launch: str, secrets: dict[str, str]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / LAUNCH_FILE
        file.write_text(launch, "utf-8")
        environment = environment_without_secrets(keep_settings=True) | {"ROLLHOUSE_HOME": str(settings.HOME)}
        with self.output.open("ab") as output:
            # Its own session: it outlives the worker, and its descendants can be found without going by name.
            process = subprocess.Popen(
                [sys.executable, *self._work.arguments, str(file)],
                cwd=self.folder,
                env=environment | secrets,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        write_atomically(str(self._pid_file), f"{process.pid} {psutil.Process(process.pid).create_time()}".encode())
        threading.Thread(target=process.wait, name=f"reap {self.folder}", daemon=True).start()

    def is_alive(self) -> bool:
        return any(process.pid == self._pid() for process in self._processes())

    def interrupt(self) -> None:
        for process in self._processes():
            if process.pid == self._pid():
                with suppress(psutil.NoSuchProcess):
                    process.terminate()

    def kill(self) -> bool:
        processes = self._processes()
        for process in list(processes):
            # The user's code runs in sessions of its own.
            with suppress(psutil.NoSuchProcess):
                processes += process.children(recursive=True)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return not processes

    def last_output(self, characters: int = 600) -> str:
        with suppress(FileNotFoundError), self.output.open("rb") as output:
            output.seek(max(self.output.stat().st_size - characters, 0))
            return output.read().decode(errors="replace").strip()
        return ""

    def events(self) -> AbstractContextManager[Path | None]:
        log = self.folder / EVENT_LOG
        return nullcontext(log if log.exists() else None)

    def clean_up(self) -> None:
        """The rest of the folder is kept, for whoever wants to know what the process printed."""
        shutil.rmtree(self.folder / SCRATCH, ignore_errors=True)

    def _pid(self) -> int:
        return int(self._pid_file.read_text().split()[0])

    def _processes(self) -> list[psutil.Process]:
        if not self.was_started:
            return []
        session = self._pid()
        started = float(self._pid_file.read_text().split()[1])
        members = []
        for pid in psutil.pids():
            with suppress(psutil.Error, ProcessLookupError, PermissionError):
                if os.getsid(pid) != session:
                    continue
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE:
                    if pid == session and abs(process.create_time() - started) > CLOCK_SLACK_SECONDS:
                        return []  # The number now belongs to a stranger.
                    members.append(process)
        return members if started > psutil.boot_time() - CLOCK_SLACK_SECONDS else []
