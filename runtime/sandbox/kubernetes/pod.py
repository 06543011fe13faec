"""One sandbox's pod, from its admission to its deletion."""

import asyncio
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from runtime.sandbox.kubernetes import programs, status
from runtime.sandbox.kubernetes.admission import new_name
from runtime.sandbox.kubernetes.api import Api
from runtime.sandbox.kubernetes.link import Link
from runtime.sandbox.kubernetes.manifests import RELAY, Manifest, Shape, mount_in_relay
from runtime.sandbox.kubernetes.remote import RemoteSandbox
from runtime.sandbox.protocol import SandboxError
from runtime.sandbox.transfer import MB, Item, in_batches, items_of
from runtime.spec.sandbox import SandboxSpec

FIRST_LOOK_SECONDS = 0.2
LONGEST_LOOK_SECONDS = 5.0
# A kubelet reports that a container has ended a moment after its streams do.
REPORT_PAUSES = (0, 0.5, 1.5)


class Pod:
    """Has a name from the start, so that it can be deleted whatever became of its admission.

    `on_full` is given the scheduler's words for as long as that finds no node for the pod.
    """

    def __init__(self, api: Api, shape: Shape, on_full: Callable[[str], None]) -> None:
        self._on_full = on_full
        self.name = new_name()
        self.shape = shape
        self._api = api
        self._link: Link | None = None
        self._has_user_namespace = False
        self._ending: str | None = None

    def rename(self) -> str:
        """Takes a new name for another try at admission, and returns it."""
        self.name = new_name()
        return self.name

    async def start(self, admitted: Manifest, node_seconds: float, start_seconds: float) -> None:
        """Waits for a node and for the containers, then starts the relay and copies the mounts in."""
        # A cluster that has no user namespaces drops the field.
        self._has_user_namespace = admitted["spec"].get("hostUsers") is False
        await self._wait_until_running(node_seconds, start_seconds)
        self._link = Link(await self._api.execute(self.name, RELAY, programs.relay_command()), self._explain)
        # The ping says why.
        with suppress(ConnectionError):
            await self._link.send(programs.code_archive())
        await self._link.call("ping")
        try:
            async for batch in in_batches(mount_entries(self.shape)):
                await self._link.call("put_in_mounts", batch)
        except OSError as error:
            raise SandboxError(f"cannot copy sandbox.mounts into a pod: {error}.") from None

    async def prepare(self, spec: SandboxSpec, cwd: str) -> RemoteSandbox:
        """Sets the limits and makes the working folder in a pod that has started. Returns its sandbox."""
        assert self._link
        limits = {"memory": spec.memory_mb * MB, "file_size": spec.disk_mb * MB, "disk": spec.disk_mb * MB}
        # Outside a user namespace, the kernel would count the processes of the whole node.
        if self._has_user_namespace:
            limits["count"] = spec.processes
        await self._link.call("prepare", cwd, spec.model_dump(include={"timeout", "max_output", "max_file_mb"}), limits)
        try:
            await self._link.ask("put", [(cwd, stat.S_IFDIR, b"")])
        except OSError as error:
            raise SandboxError(f"cannot make the working folder {cwd!r}: {error.strerror}.") from None
        return RemoteSandbox(self._link, cwd, spec.max_file_mb)

    async def delete(self) -> None:
        """Hangs up, and deletes the pod."""
        self._ending = "it was closed"
        try:
            if self._link:
                await self._link.close()
        finally:
            # Its deadline and its owner will see to it.
            with suppress(SandboxError):
                await self._api.delete_pod(self.name)

    async def _wait_until_running(self, node_seconds: float, start_seconds: float) -> None:
        began = unscheduled_until = time.monotonic()
        pause = FIRST_LOOK_SECONDS
        while True:
            await asyncio.sleep(pause)
            pause = min(1.2 * pause, LONGEST_LOOK_SECONDS)
            pod = await self._api.read_pod(self.name)
            if pod is None or status.failure_of(pod):
                raise SandboxError(f"the pod {self.name} did not start: {_failure_of(pod)}.")
            if status.is_running(pod):
                return
            if not status.has_node(pod):
                unscheduled_until = time.monotonic()
                why = status.why_unscheduled(pod)
                if unscheduled_until - began > node_seconds:
                    raise status.NoRoom(
                        f"no node took a sandbox in {node_seconds:g} s. {why or 'No scheduler saw it.'}"
                    )
                if why:
                    self._on_full(why)
            elif time.monotonic() - unscheduled_until > start_seconds:
                raise SandboxError(
                    f"the pod {self.name} did not start in {start_seconds:g} s. Its image may be slow to pull, or its "
                    f"node may lack user namespaces. See `kubectl events --namespace {self._api.namespace}`."
                )

    async def _explain(self, symptom: str) -> SandboxError:
        """Returns the error for a call that failed, with the cluster's reason if the pod has ended."""
        with suppress(SandboxError):
            for pause in REPORT_PAUSES:
                if self._ending is None:
                    await asyncio.sleep(pause)
                    self._ending = _failure_of(await self._api.read_pod(self.name))
        return SandboxError(f"the pod {self.name} has ended: {self._ending}." if self._ending else symptom)


def mount_entries(shape: Shape) -> Iterator[Item]:
    """Yields what the relay writes to fill a pod's mounts. Raises SandboxError if that is more than `disk_mb`."""
    size = 0
    for index, folder in enumerate(shape.mounts):
        for path, mode, content in items_of(Path(folder), folder, skip=set(map(Path, shape.hidden))):
            size += len(content)
            if size > shape.disk_mb * MB:
                raise SandboxError(
                    f"mounts are copied into each pod, and with {folder} they are larger than sandbox.disk_mb. "
                    "Put their files in the image."
                )
            # The relay does not own the volume, so it cannot set that folder's sticky bit.
            yield str(mount_in_relay(index) / PurePosixPath(path).relative_to(folder)), mode & ~stat.S_ISVTX, content


def _failure_of(pod: Manifest | None) -> str | None:
    return status.failure_of(pod) if pod else "it was evicted or deleted"
