"""What the launchers of all clusters have in common: an attempt's name, its folder and its handover."""

from contextlib import AbstractContextManager
from pathlib import Path

from django.conf import settings

from apps.infrastructure.clusters import check_usable, server_url
from apps.infrastructure.models import Cluster
from runtime.launch.handover import Handover, Instructions
from workers.launchers.protocol import Work


class RemoteLauncher:
    """The base of a `Launcher` whose process is on another machine, and shares only the artifact store with this one.

    It asks the cluster once. Whatever asks may raise ClusterUnreachable, which says nothing of the process.
    """

    def __init__(self, work: Work, cluster: Cluster) -> None:
        self._work = work
        self._cluster = cluster
        # The times tell it from an attempt of another server, or from one made before a backup was restored.
        self.name = f"rollhouse-{work.noun}-{work.id}-attempt-{work.attempt}-{work.launched:%Y%m%d%H%M%S}"
        self.folder = Path(f"{work.noun}s", f"{work.id}-{work.created:%Y%m%d%H%M%S}", self.name)
        self._server_url = server_url(cluster)
        self._handover = Handover(f"{settings.ARTIFACTS_URL}/handovers/{self.name}")

    @property
    def events_url(self) -> str:
        return f"{self._server_url}{self._work.events_route}" if self._server_url else self._handover.mailbox.url

    def interrupt(self) -> None:
        self._handover.interrupt()

    def events(self) -> AbstractContextManager[Path | None]:
        return self._handover.events()

    def clean_up(self) -> None:
        self._handover.clear()

    @property
    def _is_written_off(self) -> bool:
        written_off = self._cluster.written_off
        return written_off is not None and written_off > self._work.launched

    def _leave_instructions(self, launch: str, secrets: dict[str, str]) -> str:
        """Stores what the cluster is to start, and returns the key to it."""
        check_usable(self._cluster)
        instructions = Instructions(
            arguments=self._work.arguments,
            folder=self.folder,
            server_url=self._server_url,
            launch=launch,
            secrets=secrets,
        )
        return self._handover.leave_instructions(instructions)
