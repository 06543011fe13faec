"""What the sandboxes of one process share: the connection, the owner of their pods, the queue and the warm pool."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from functools import partial

from runtime.sandbox.background import Background
from runtime.sandbox.kubernetes.admission import Admission
from runtime.sandbox.kubernetes.api import Api, connect
from runtime.sandbox.kubernetes.manifests import Shape
from runtime.sandbox.kubernetes.network_check import check_policies, probe_network
from runtime.sandbox.kubernetes.owner import Owner
from runtime.sandbox.kubernetes.pod import Pod
from runtime.sandbox.kubernetes.pool import WarmPool
from runtime.sandbox.kubernetes.remote import RemoteSandbox
from runtime.sandbox.kubernetes.settings import ClusterSettings
from runtime.sandbox.protocol import Sandbox, SandboxError
from runtime.sandbox.waiting import excused_wait
from runtime.spec.sandbox import SandboxSpec

logger = logging.getLogger(__name__)
WARNING_SECONDS = 600
# Episodes that each hold a sandbox may all be waiting for one another, which only giving up can end.
SECOND_SANDBOX_WAIT_SECONDS = 600.0

_holds_sandbox = ContextVar("holds_sandbox", default=False)
_clusters: dict[tuple[asyncio.AbstractEventLoop, str], "Cluster"] = {}
# The settings under which this process has seen the network policy enforced.
_probed: set[str] = set()


class Cluster:
    """Opens sandboxes. It lasts until its event loop ends, and then has every pod that is left deleted."""

    def __init__(self, api: Api, settings: ClusterSettings) -> None:
        self._api = api
        self._settings = settings
        self._owner = Owner(api, settings)
        self._pool = WarmPool(self._start_spare, self._delete, settings.most_warm_pods)
        self._admission = Admission(api, self._owner, settings, self._make_room)
        self._checking = asyncio.Lock()
        self._is_checked = settings.accept_unenforced_network_policy
        self._next_warning = 0.0
        self._deletions = Background()
        self._keeping = asyncio.create_task(self._keep())

    @asynccontextmanager
    async def open(
        self, shape: Shape, spec: SandboxSpec, cwd: str, warm_pods: int = 0, most_seconds: float = math.inf
    ) -> AsyncIterator[Sandbox]:
        """Opens a sandbox, and has so many more pods of its shape started for the next ones.

        `most_seconds` shortens the admin's `wait_seconds`, after which it raises NoRoom.
        """
        seconds = min(most_seconds, self._settings.wait_seconds)
        with excused_wait():
            await self._check_network(seconds)
        async with self._open_unchecked(seconds, shape, spec, cwd) as sandbox:
            self._pool.fill(shape, warm_pods)
            yield sandbox

    async def release(self) -> None:
        """Deletes the warm pods, and waits for every deletion that is under way. Open sandboxes go on."""
        await self._pool.close()
        await self._deletions.finish()

    @asynccontextmanager
    async def _open_unchecked(
        self, seconds: float, shape: Shape, spec: SandboxSpec, cwd: str = "/"
    ) -> AsyncIterator[Sandbox]:
        held_one = _holds_sandbox.get()
        seconds = min(seconds, SECOND_SANDBOX_WAIT_SECONDS) if held_one else seconds
        with excused_wait():
            pod, sandbox = await self._obtain(shape, spec, cwd, seconds, is_first=not held_one)
        _holds_sandbox.set(True)
        try:
            yield sandbox
            # This fails if the pod has been lost, so that no result stands which the loss may have changed.
            await sandbox.end_processes()
        finally:
            _holds_sandbox.set(held_one)
            try:
                await sandbox.close()
            finally:
                await self._delete(pod)

    async def _obtain(
        self, shape: Shape, spec: SandboxSpec, cwd: str, seconds: float, is_first: bool
    ) -> tuple[Pod, RemoteSandbox]:
        if pod := self._pool.take(shape):
            # It may have been evicted while it waited.
            with suppress(SandboxError):
                async with self._deleting_on_failure(pod):
                    return pod, await pod.prepare(spec, cwd)
        pod = Pod(self._api, shape, self._make_room)
        async with self._deleting_on_failure(pod):
            admitted = await self._admission.admit(pod.rename, shape, is_first, seconds)
            await pod.start(admitted, seconds, self._settings.start_seconds)
            return pod, await pod.prepare(spec, cwd)

    async def _start_spare(self, shape: Shape) -> Pod:
        pod = Pod(self._api, shape, on_full=lambda _why: self._pool.empty())
        async with self._deleting_on_failure(pod):
            admitted = await self._admission.admit_spare(pod.name, shape)
            await pod.start(admitted, self._settings.start_seconds, self._settings.start_seconds)
        return pod

    @asynccontextmanager
    async def _deleting_on_failure(self, pod: Pod) -> AsyncIterator[None]:
        try:
            yield
        except BaseException:
            await self._delete(pod)
            raise

    async def _delete(self, pod: Pod) -> None:
        """Deletes a pod, even if the caller is cancelled meanwhile."""
        await asyncio.shield(self._deletions.start(pod.delete()))

    def _make_room(self, why: str) -> None:
        """Gives up the warm pods for a sandbox that has to wait, and now and then says why it does."""
        self._pool.empty()
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + WARNING_SECONDS
            logger.warning("Rollouts are waiting for room for their sandboxes. %s", why)

    async def _check_network(self, seconds: float) -> None:
        async with self._checking:
            if self._is_checked:
                return
            check_policies(await self._api.network_policies(), self._settings.namespace)
            if self._settings.model_dump_json() not in _probed:
                await probe_network(partial(self._open_unchecked, seconds), self._settings.python_image)
                _probed.add(self._settings.model_dump_json())
            self._is_checked = True

    async def _keep(self) -> None:
        try:
            await self._owner.keep()
        finally:
            _clusters.pop((asyncio.get_running_loop(), self._settings.model_dump_json()), None)
            await self._api.close()


async def cluster_for(settings: ClusterSettings) -> Cluster:
    """Returns the Cluster that has these settings on the running event loop."""
    key = asyncio.get_running_loop(), settings.model_dump_json()
    if key not in _clusters:
        api = await connect(settings)
        # Another sandbox may have got there first. An Api that has sent nothing holds nothing.
        if key not in _clusters:
            _clusters[key] = Cluster(api, settings)
    return _clusters[key]


async def release_clusters() -> None:
    """Deletes the warm pods of the running event loop, whose process may be killed next."""
    for (loop, _), cluster in list(_clusters.items()):
        if loop is asyncio.get_running_loop():
            await cluster.release()
