"""Starts an attempt on a Ray cluster, through Ray Jobs."""

import shlex
from functools import cached_property

from apps.infrastructure.models import Cluster
from apps.infrastructure.ray_api import RayApi, RayJob
from runtime.distributed.variables import JOB_VARIABLE
from runtime.launch.handover import KEY_VARIABLE
from runtime.launch.supervising import MISCONFIGURED
from workers.launchers.protocol import Work
from workers.launchers.remote import RemoteLauncher

# After a kill, for the event log to be handed back.
UPLOAD_SECONDS = 120


class RayLauncher(RemoteLauncher):
    """The `Launcher` for a Ray cluster. A driver starts at once there, and itself says what it waits for."""

    mailbox = wait = cutoff = None

    def __init__(self, work: Work, cluster: Cluster) -> None:
        super().__init__(work, cluster)
        self._api = RayApi(cluster)

    def start(self, launch: str, secrets: dict[str, str]) -> None:
        key = self._leave_instructions(launch, secrets)
        variables = {KEY_VARIABLE: key, JOB_VARIABLE: self.name, "RAY_JOB_STOP_WAIT_TIME_S": str(UPLOAD_SECONDS)}
        self._api.submit(self.name, f"exec python -P -m runtime.ray_job {shlex.quote(self._handover.url)}", variables)

    @property
    def was_started(self) -> bool:
        return self._job is not None or self._work.has_reported

    @property
    def refusal(self) -> str | None:
        if self._job is None or self._job.exit_code is None or self._work.has_reported:
            return None
        output = self.last_output()
        if self._job.exit_code == MISCONFIGURED:
            return output.rpartition("\n")[2]
        if "python: not found" in output or "No module named" in output:
            return f"The head of '{self._cluster}' cannot run Rollhouse. Install it for the `python` there.\n{output}"
        return None

    def is_alive(self) -> bool:
        return self._job is not None and not self._job.has_ended

    def kill(self) -> bool:
        if self.is_alive():
            self._api.stop(self.name)
        return not self.is_alive()

    def last_output(self, characters: int = 600) -> str:
        return (self._api.output(self.name) or self._job.message)[-characters:].strip() if self._job else ""

    @cached_property
    def _job(self) -> RayJob | None:
        """None if it never arrived, or the head has been started anew since, which no process outlives."""
        return None if self._is_written_off else self._api.job(self.name)
