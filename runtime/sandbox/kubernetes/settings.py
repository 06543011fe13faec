"""The admin's settings for Kubernetes sandboxes. They are in a file of the rollout host, where no spec can reach."""

import os
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from runtime.errors import InputError
from runtime.sandbox.protocol import SandboxError
from runtime.spec.base import Section, validate
from runtime.spec.yaml_text import read_yaml

VARIABLE = "ROLLHOUSE_KUBERNETES"
Share = Annotated[float, Field(gt=0, le=1)]


class ClusterSettings(Section):
    """Which cluster runs the sandboxes, and on what terms. docs/how-to/kubernetes.md lists these."""

    kubeconfig: str | None = Field(None, pattern="^/")
    """The absolute path of a kubeconfig."""
    context: str | None = None
    """Which of its contexts to use, if not the current one."""
    in_cluster: bool = False
    """Use the service account of the pod that Rollhouse runs in, in place of a kubeconfig."""
    namespace: str = Field("rollhouse-sandboxes", pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)
    """Where the pods are made."""
    python_image: str = "docker.io/library/python:3.12-slim"
    """An image with `python3`, 3.11 or newer, and a shell. It runs the relay, and lends the supervisor its Python."""
    accept_unenforced_network_policy: bool = False
    """Run sandboxes without checking that they are cut off from the network."""
    user_namespaces: bool = True
    """Give each pod a user namespace. Without one, `sandbox.processes` cannot be enforced."""
    starts_per_second: float = Field(5, gt=0)
    """The most pods that one process makes in a second."""
    most_warm_pods: int = Field(8, ge=0)
    """The most unused pods that one process keeps ready."""
    deadline_seconds: int = Field(6 * 3600, ge=10)
    """The longest that a pod may run."""
    orphan_seconds: int = Field(300, ge=10)
    """How long pods outlive a process that was killed."""
    wait_seconds: float = Field(3600, gt=0)
    """How long a sandbox waits for room in the quota, and then for a node."""
    start_seconds: float = Field(900, gt=0)
    """How long a pod may take to start on its node, with the pull of its image."""
    default_cpus: float = Field(2, ge=0.01)
    """The CPU limit of a sandbox whose spec sets none."""
    requested_cpu_share: Share = 0.25
    """The part of a sandbox's CPU limit that it requests."""
    requested_memory_share: Share = 1
    """The part of `sandbox.memory_mb` that it requests. Below 1, more fit on a node, and more are evicted."""
    runtime_class: str | None = None
    """The pods' `runtimeClassName`."""
    node_selector: dict[str, str] = {}
    """The pods' `nodeSelector`."""
    tolerations: list[dict[str, JsonValue]] = []
    """The pods' `tolerations`."""
    image_pull_secrets: list[str] = []
    """The names of the secrets with which images are pulled."""

    @model_validator(mode="after")
    def _names_one_cluster(self) -> Self:
        # ~/.kube/config is never a default, since it often leads to a cluster that is not meant for a model's commands.
        if bool(self.kubeconfig) == self.in_cluster:
            raise ValueError("set either kubeconfig or `in_cluster: true`.")
        return self


def read_settings() -> ClusterSettings:
    """Reads the file that the admin has named. Raises SandboxError, with the cure."""
    path = os.environ.get(VARIABLE)
    if not path:
        raise SandboxError(
            f"no Kubernetes cluster is set up. An admin names its settings file in {VARIABLE}, on each rollout host. "
            "See docs/how-to/kubernetes.md."
        )
    # A run's processes each have a working folder of their own.
    if not Path(path).is_absolute():
        raise SandboxError(f"{VARIABLE} is '{path}'. Give the file's absolute path.")
    try:
        return validate(ClusterSettings, read_yaml(Path(path), path) or {})
    except InputError as error:
        raise SandboxError(f"in the file that {VARIABLE} names: {error}") from None
