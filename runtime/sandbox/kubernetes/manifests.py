"""Writes the objects that are sent to the API server."""

import math
from dataclasses import dataclass
from typing import Any

from runtime.sandbox.containers import CAPABILITIES
from runtime.sandbox.kubernetes import programs
from runtime.sandbox.kubernetes.settings import ClusterSettings
from runtime.spec.sandbox import SandboxSpec

Manifest = dict[str, Any]
# The network policies tell sandboxes from the probes that check those policies by this label.
ROLE_LABEL = "rollhouse/role"
SANDBOX, PROBE = "sandbox", "probe"
RELAY = "relay"
# No task uses it, so the relay's threads do not count towards `sandbox.processes`.
RELAY_USER = 65532
# Under cgroups v2, the kernel kills a whole container at its limit. The supervisor needs room to act first.
MEMORY_HEADROOM_MB = 256
# For the lent Python, and the containers' logs.
DISK_HEADROOM_MB = 128


@dataclass(frozen=True)
class Shape:
    """All that is fixed when a sandbox's pod is made. Warm pods of one shape are interchangeable."""

    image: str
    memory_mb: int
    disk_mb: int
    cpus: float | None
    max_file_mb: int
    may_pull: bool
    # The folders of the host that are copied in, and what is left out of them.
    mounts: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    role: str = SANDBOX

    @classmethod
    def of(cls, image: str, spec: SandboxSpec, **others: Any) -> "Shape":
        """Returns the shape that gives an image the limits of a spec."""
        return cls(image, spec.memory_mb, spec.disk_mb, spec.cpus, spec.max_file_mb, spec.pull, **others)


def labels_of(role: str) -> dict[str, str]:
    """Returns the labels of a pod in this role."""
    return {"app.kubernetes.io/managed-by": "rollhouse", ROLE_LABEL: role}


def mount_in_relay(index: int) -> str:
    """Returns where the relay fills the volume of a mount."""
    return f"/mounts/{index}"


def pod_manifest(name: str, shape: Shape, settings: ClusterSettings, owner: Manifest) -> Manifest:
    """Returns a sandbox's pod. `owner` is the reference to the Job that it is deleted with."""
    volumes = {"rollhouse": (programs.OURS, programs.OURS)}
    volumes |= {f"mount-{index}": (path, mount_in_relay(index)) for index, path in enumerate(shape.mounts)}
    read_only = [{"name": name, "mountPath": path, "readOnly": True} for name, (path, _) in volumes.items()]
    writable = [{"name": name, "mountPath": path} for name, (_, path) in volumes.items()]
    # A file passes through the relay whole, and is copied on the way.
    ours = _our_container(settings, memory_mb=max(256, 8 * shape.max_file_mb)) | {"volumeMounts": writable}
    spec = {
        "initContainers": [ours | {"name": "lend-python", "command": programs.lending_command()}],
        "containers": [
            _task_container(shape, settings) | {"volumeMounts": read_only},
            ours | {"name": RELAY, "command": programs.idle_command()},
        ],
        "volumes": [{"name": name, "emptyDir": {}} for name in volumes],
        "activeDeadlineSeconds": settings.deadline_seconds,
    }
    metadata = {"name": name, "labels": labels_of(shape.role), "ownerReferences": [owner]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": _common_spec(settings) | spec}


def owner_manifest(name: str, settings: ClusterSettings) -> Manifest:
    """Returns a Job that runs nothing, and that the cluster deletes at its deadline."""
    unused = _our_container(settings, memory_mb=64) | {"name": "unused", "command": ["true"]}
    spec = {
        "parallelism": 0,
        "activeDeadlineSeconds": settings.orphan_seconds,
        "ttlSecondsAfterFinished": 0,
        "template": {"spec": _common_spec(settings) | {"containers": [unused]}},
    }
    metadata = {"name": name, "labels": labels_of("owner")}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _common_spec(settings: ClusterSettings) -> Manifest:
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "hostname": "sandbox",
        "hostUsers": not settings.user_namespaces,
        # A lookup then fails at once, where the cluster's own server would be waited for in vain.
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": ["127.0.0.1"]},
        "securityContext": {
            "seccompProfile": {"type": "RuntimeDefault"},
            # The relay forwards any port, without being root.
            "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
        },
        "runtimeClassName": settings.runtime_class,
        "nodeSelector": settings.node_selector,
        "tolerations": settings.tolerations,
        "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets],
    }


def _task_container(shape: Shape, settings: ClusterSettings) -> Manifest:
    cpus = shape.cpus or settings.default_cpus
    requests = _amounts(
        cpus * settings.requested_cpu_share, shape.memory_mb * settings.requested_memory_share, shape.disk_mb
    )
    # Past its limit on disk a pod is evicted, so the supervisor gets room to act first. Mounts take up to `disk_mb`.
    disk_mb = shape.disk_mb * (3 if shape.mounts else 2)
    return {
        "name": SANDBOX,
        "image": shape.image,
        "imagePullPolicy": "IfNotPresent" if shape.may_pull or shape.image == settings.python_image else "Never",
        "command": programs.supervisor_command(),
        "workingDir": "/",
        "resources": {"requests": requests, "limits": _amounts(cpus, shape.memory_mb + MEMORY_HEADROOM_MB, disk_mb)},
        "securityContext": {
            "runAsUser": 0,
            "runAsGroup": 0,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"], "add": list(CAPABILITIES)},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _our_container(settings: ClusterSettings, memory_mb: int) -> Manifest:
    return {
        "image": settings.python_image,
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": _amounts(0.05, 64, 32), "limits": _amounts(1, memory_mb, DISK_HEADROOM_MB)},
        "securityContext": {
            "runAsUser": RELAY_USER,
            "runAsGroup": RELAY_USER,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _amounts(cpus: float, memory_mb: float, disk_mb: int) -> dict[str, str]:
    return {
        "cpu": f"{math.ceil(cpus * 1000)}m",
        "memory": f"{math.ceil(memory_mb)}Mi",
        "ephemeral-storage": f"{disk_mb}Mi",
    }
