"""Makes sure that no pod outlives the process that made it.

A pod's own deadline only stops its containers, and does not count while it waits for a node. So each pod belongs to a
Job that runs nothing, and whose deadline this process keeps pushing back. When that stops, the cluster deletes the Job
and all that it owns.
"""

import asyncio
import logging
import math
import time
from contextlib import suppress
from uuid import uuid4

from runtime.sandbox.kubernetes.api import Api
from runtime.sandbox.kubernetes.manifests import Manifest, owner_manifest
from runtime.sandbox.kubernetes.settings import ClusterSettings
from runtime.sandbox.protocol import SandboxError

logger = logging.getLogger(__name__)
# Several renewals in a row may fail before any pod is lost.
RENEWALS_PER_DEADLINE = 5


class Owner:
    """The Job that owns this process's pods. It is made when the first pod needs it."""

    def __init__(self, api: Api, settings: ClusterSettings) -> None:
        self._api = api
        self._settings = settings
        self._reference: Manifest | None = None
        self._made = 0.0
        self._lock = asyncio.Lock()

    async def reference(self) -> Manifest:
        """Returns the entry for a pod's `ownerReferences`."""
        async with self._lock:
            if self._reference is None:
                name = f"rollhouse-{uuid4().hex[:16]}"
                self._made = time.time()
                job = await self._api.create_job(owner_manifest(name, self._settings))
                self._reference = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
            return self._reference

    async def keep(self) -> None:
        """Pushes the Job's deadline back until it is cancelled, and then deletes the Job."""
        try:
            while True:
                await asyncio.sleep(self._settings.orphan_seconds / RENEWALS_PER_DEADLINE)
                try:
                    await self._renew()
                except SandboxError as error:
                    logger.warning("Could not extend the life of the sandboxes' pods: %s", error)
        finally:
            if self._reference:
                # Its deadline will do the same.
                with suppress(SandboxError):
                    await self._api.delete_job(self._reference["name"])

    async def _renew(self) -> None:
        if self._reference is None:
            return
        seconds = math.floor(time.time() - self._made) + self._settings.orphan_seconds
        job = await self._api.set_job_deadline(self._reference["name"], seconds)
        if job is None or job["metadata"].get("deletionTimestamp"):
            # It ran out while the cluster could not be reached. Later pods get a new one.
            self._reference = None
