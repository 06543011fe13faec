"""The back end `kubernetes`. It imports the client only when a pod is needed, since the server reads its options."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from importlib.util import find_spec

from pydantic import Field

from runtime.sandbox.backend import SandboxBackend
from runtime.sandbox.builds import Build
from runtime.sandbox.images import check_name
from runtime.sandbox.kubernetes.manifests import Shape
from runtime.sandbox.kubernetes.settings import ClusterSettings, read_settings
from runtime.sandbox.mounts import covered, installed_copies, requested_mounts
from runtime.sandbox.protocol import Sandbox, SandboxError
from runtime.spec.base import Section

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

    def choose_image(self, named: str | None) -> str | None:
        if named:
            return super().choose_image(named)
        if self.options.image:
            check_name(self.options.image)
        return self.options.image or self._settings.python_image

    @asynccontextmanager
    async def open(self, cwd: str, image: str | None, mounts: Sequence[str]) -> AsyncIterator[Sandbox]:
        if not find_spec("kubernetes"):
            raise SandboxError("the Kubernetes client is not installed. Run `pip install 'rollhouse[kubernetes]'`.")
        from runtime.sandbox.kubernetes.cluster import cluster_for

        shape = await asyncio.to_thread(self._shape, str(image), mounts)
        cluster = await cluster_for(self._settings)
        async with cluster.open(shape, self.spec.sandbox, cwd, self.options.warm_pods) as sandbox:
            yield sandbox

    async def check_build(self, build: Build) -> None:
        raise SandboxError(
            "Kubernetes can neither build a Dockerfile nor tell an image's ENTRYPOINT, which a Harbor task needs. "
            "Set sandbox.kind to 'auto' for this source."
        )

    async def check(self, images: Collection[str | None]) -> None:
        if self.spec.kind == "unit-tests":
            raise SandboxError(f"{NO_HOST_PYTHON}, which runs unit-tests. Set sandbox.kind to 'auto' for this source.")
        await super().check(images)

    @cached_property
    def _settings(self) -> ClusterSettings:
        return read_settings()

    def _shape(self, image: str, mounts: Sequence[str]) -> Shape:
        if "python" in mounts:
            raise SandboxError(f"{NO_HOST_PYTHON}. Leave `python` out of the mounts, and use an image that has one.")
        folders = requested_mounts(mounts)
        if files := [path for path in folders if not path.is_dir()]:
            raise SandboxError(f"only a folder can be copied into a pod as a mount, and '{files[0]}' is not one.")
        hidden = [*covered(self.spec, folders), *installed_copies(self.spec, folders)]
        return Shape.of(image, self.spec.sandbox, mounts=tuple(map(str, folders)), hidden=tuple(map(str, hidden)))
