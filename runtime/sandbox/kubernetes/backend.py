"""The back end `kubernetes`. It imports the client only when a pod is needed, since the server reads its options."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

from pydantic import Field

from runtime.sandbox.backend import SandboxBackend, check_shell
from runtime.sandbox.builds import Build
from runtime.sandbox.images import check_name
from runtime.sandbox.kubernetes.manifests import Shape
from runtime.sandbox.kubernetes.settings import ClusterSettings, read_settings
from runtime.sandbox.kubernetes.status import NoRoom
from runtime.sandbox.mounts import covered, installed_copies, requested_mounts
from runtime.sandbox.protocol import Sandbox, SandboxError
from runtime.spec.base import Section

if TYPE_CHECKING:
    from runtime.sandbox.kubernetes.cluster import Cluster

logger = logging.getLogger(__name__)
# Stands for that setting until a pod is made. The server chooses images too, and may not have the admin's file.
PYTHON_IMAGE = "(python_image)"
# Somebody is waiting for a check's answer.
CHECK_WAIT_SECONDS = 30.0
USE_AUTO = "Set sandbox.kind to 'auto' for this source."
NO_HOST_PYTHON = "a pod cannot borrow this machine's Python"


class KubernetesOptions(Section):
    """What a spec may choose. The cluster and its terms are the admin's, in ClusterSettings."""

    image: str | None = None
    """The image for the tasks that name none. The default is the admin's `python_image`."""
    warm_pods: int = Field(2, ge=0)
    """How many pods of an image that is in use each process keeps ready."""


class Kubernetes(SandboxBackend):
    """Runs each sandbox as a pod."""

    Options = KubernetesOptions
    runs_harbor_tasks = False

    def choose_image(self, named: str | None) -> str | None:
        if named:
            return super().choose_image(named)
        if self.options.image:
            check_name(self.options.image)
        return self.options.image or PYTHON_IMAGE

    @asynccontextmanager
    async def open(self, cwd: str, image: str | None, mounts: Sequence[str]) -> AsyncIterator[Sandbox]:
        shape = await asyncio.to_thread(self._shape, image, mounts)
        cluster = await self._cluster()
        async with cluster.open(shape, self.spec.sandbox, cwd, self.options.warm_pods) as sandbox:
            yield sandbox

    async def check_build(self, build: Build) -> None:
        raise SandboxError(f"Kubernetes cannot build a Dockerfile. {USE_AUTO}")

    async def check(self, images: Collection[str | None]) -> None:
        if self.spec.kind == "unit-tests":
            raise SandboxError(f"{NO_HOST_PYTHON}, which runs unit-tests. {USE_AUTO}")
        try:
            await self.try_pod(min(images, key=str))
        except NoRoom as full:
            # A busy cluster is no reason to refuse a run. Its network is still checked before the first sandbox opens.
            logger.warning("No sandbox could be tried, and rollouts will wait for room: %s", full)

    async def try_pod(self, image: str | None = None) -> None:
        """Runs a command in a pod. Raises SandboxError if that fails, and NoRoom if the cluster stays full."""
        shape = await asyncio.to_thread(self._shape, image, self.spec.sandbox.mounts)
        cluster = await self._cluster()
        async with cluster.open(shape, self.spec.sandbox, "/tmp", most_seconds=CHECK_WAIT_SECONDS) as sandbox:
            await check_shell(sandbox)

    @classmethod
    async def release(cls) -> None:
        # It has been imported if any pod was made.
        if module := sys.modules.get("runtime.sandbox.kubernetes.cluster"):
            await module.release_clusters()

    @cached_property
    def _settings(self) -> ClusterSettings:
        return read_settings()

    async def _cluster(self) -> "Cluster":
        if not find_spec("kubernetes"):
            raise SandboxError("the Kubernetes client is not installed. Install Rollhouse with its `kubernetes` extra.")
        from runtime.sandbox.kubernetes.cluster import cluster_for

        return await cluster_for(self._settings)

    def _shape(self, image: str | None, mounts: Sequence[str]) -> Shape:
        if "python" in mounts:
            raise SandboxError(f"{NO_HOST_PYTHON}. Leave `python` out of the mounts, and use an image that has one.")
        folders = requested_mounts(mounts)
        if files := [path for path in folders if not path.is_dir()]:
            raise SandboxError(
                f"only a folder can be copied into a pod, and the mount or program '{files[0]}' is not one. "
                "Put it in the image, and leave it out of the mounts and of harness.programs."
            )
        hidden = [*covered(self.spec, folders), *installed_copies(self.spec, folders)]
        image = self._settings.python_image if image is None or image == PYTHON_IMAGE else image
        return Shape.of(image, self.spec.sandbox, mounts=tuple(map(str, folders)), hidden=tuple(map(str, hidden)))
