"""Makes pods no faster than the admin allows, and waits while the namespace's quota is full.

Many episodes open a second sandbox while they hold their first, as for grading. If first sandboxes filled the quota,
all of them would wait for ever. So a first sandbox is kept only if it leaves room for one more of its size.
"""

import asyncio
import random
import re
import time
from collections.abc import Callable
from contextlib import nullcontext
from uuid import uuid4

from kubernetes.utils import parse_quantity

from runtime.sandbox.kubernetes.api import Api, Refusal
from runtime.sandbox.kubernetes.manifests import Manifest, Shape, pod_manifest
from runtime.sandbox.kubernetes.owner import Owner
from runtime.sandbox.kubernetes.settings import ClusterSettings
from runtime.sandbox.kubernetes.status import NoRoom
from runtime.sandbox.protocol import SandboxError

# The second is said of a quota whose use has not been counted yet.
QUOTA_WORDS = ("exceeded quota", "status unknown for quota")
QUOTA_AMOUNTS = re.compile(r"requested: (\S+), used: \S+, limited: (\S+)")
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 15.0


class RateLimit:
    """Spaces events evenly."""

    def __init__(self, per_second: float) -> None:
        self._interval = 1 / per_second
        self._last = -self._interval
        self._lock = asyncio.Lock()

    async def wait(self) -> None:
        """Returns when it is the caller's turn."""
        async with self._lock:
            await asyncio.sleep(self._last + self._interval - time.monotonic())
            self._last = time.monotonic()


class Admission:
    """Gets pods accepted by the API server. `on_full` is told why, whenever a sandbox has to wait for the quota."""

    def __init__(self, api: Api, owner: Owner, settings: ClusterSettings, on_full: Callable[[str], None]) -> None:
        self._api = api
        self._owner = owner
        self._settings = settings
        self._on_full = on_full
        self._rate = RateLimit(settings.starts_per_second)
        # First sandboxes go in order, and only the one at the front asks the server.
        self._queue = asyncio.Lock()

    async def admit(self, next_name: Callable[[], str], shape: Shape, is_first: bool, seconds: float) -> Manifest:
        """Makes a pod, and returns it. It waits for room for so many seconds, and then raises NoRoom.

        Each try has a name of its own, since the pod of an earlier one may still be on its way out.
        """
        pause = FIRST_PAUSE_SECONDS
        try:
            async with asyncio.timeout(seconds), self._queue if is_first else nullcontext():
                while True:
                    try:
                        return await self._create(next_name(), shape, leaves_room=is_first)
                    except NoRoom as full:
                        self._on_full(str(full))
                    await asyncio.sleep(pause * random.uniform(0.5, 1))
                    # A second sandbox keeps asking often, so that it gets the room that comes free.
                    pause = min(2 * pause, LONGEST_PAUSE_SECONDS) if is_first else pause
        except TimeoutError:
            raise NoRoom(
                f"the namespace {self._api.namespace} had no room for a sandbox for {seconds:g} s. "
                "Raise its quota, or run fewer rollouts at once."
            ) from None

    async def admit_spare(self, name: str, shape: Shape) -> Manifest:
        """Makes a pod that nobody needs yet, or raises NoRoom at once."""
        async with self._queue:
            return await self._create(name, shape, leaves_room=True)

    async def _create(self, name: str, shape: Shape, leaves_room: bool) -> Manifest:
        owner = await self._owner.reference()
        await self._rate.wait()
        try:
            pod = await self._api.create_pod(pod_manifest(name, shape, self._settings, owner))
        except Refusal as refusal:
            raise _as_quota_error(refusal) from None
        if leaves_room:
            try:
                await self._api.create_pod(pod_manifest(new_name(), shape, self._settings, owner), dry_run=True)
            except Refusal as refusal:
                await self._api.delete_pod(name, grace_seconds=0)
                raise _as_quota_error(refusal) from None
        return pod


def new_name() -> str:
    """Returns a name for a pod. It is chosen here, so that a pod can be deleted even if its reply was lost."""
    return f"sandbox-{uuid4().hex[:16]}"


def never_fits(message: str) -> bool:
    """Says whether a quota's refusal shows that it could not hold two such pods even if it were empty."""
    found = QUOTA_AMOUNTS.search(message)
    if not found:
        return False
    requested, limited = (dict(pair.split("=") for pair in amounts.split(",")) for amounts in found.groups())
    return any(2 * parse_quantity(amount) > parse_quantity(limited[name]) for name, amount in requested.items())


def _as_quota_error(refusal: Refusal) -> SandboxError:
    if never_fits(refusal.message):
        return SandboxError(f"the quota must hold at least two sandboxes. Raise it, or lower their limits. {refusal}")
    return NoRoom(str(refusal)) if any(words in refusal.message for words in QUOTA_WORDS) else refusal
