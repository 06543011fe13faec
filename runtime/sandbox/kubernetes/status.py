"""Reads what a pod's status says: whether it runs, why it waits, or why it never will run."""

from runtime.sandbox.kubernetes.manifests import RELAY, SANDBOX, Manifest
from runtime.sandbox.protocol import SandboxError

PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ImageInspectError", "RegistryUnavailable")
START_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
# The kubelet's own limit on pulls, which a burst of starts meets. It tries again.
TOO_MANY_PULLS = "pull QPS exceeded"
MEMORY_CURES = {SANDBOX: "Raise sandbox.memory_mb", RELAY: "Raise sandbox.max_file_mb above the task's largest file"}


class NoRoom(SandboxError):
    """The namespace's quota, or every node, has no room for a pod now."""


def is_running(pod: Manifest) -> bool:
    """Says whether both of a pod's containers run."""
    containers = pod["status"].get("containerStatuses", [])
    return bool(containers) and all("running" in container["state"] for container in containers)


def has_node(pod: Manifest) -> bool:
    """Says whether the scheduler has placed a pod."""
    return bool(pod["spec"].get("nodeName"))


def why_unscheduled(pod: Manifest) -> str | None:
    """Returns the scheduler's words on a pod that has no node, or None if it has yet to look at the pod."""
    return _condition(pod, "PodScheduled").get("message")


def failure_of(pod: Manifest) -> str | None:
    """Returns why a pod has ended or cannot start, or None if it may be sound."""
    status = pod["status"]
    disruption = _condition(pod, "DisruptionTarget")
    if status.get("reason") == "DeadlineExceeded":
        return "it ran for longer than deadline_seconds, which an admin can raise"
    if disruption.get("status") == "True":
        return f"it was evicted: {_words(disruption)}"
    if status.get("reason"):
        return f"its node ended it: {_words(status)}"
    if pod["metadata"].get("deletionTimestamp"):
        return "it was deleted"
    failures = [_failure_of_init(container) for container in status.get("initContainerStatuses", [])]
    failures += [_failure_of_container(container) for container in status.get("containerStatuses", [])]
    return next(filter(None, failures), None)


def _failure_of_init(container: Manifest) -> str | None:
    has_succeeded = container["state"].get("terminated", {}).get("exitCode") == 0
    return None if has_succeeded else _failure_of_container(container)


def _failure_of_container(container: Manifest) -> str | None:
    name, image = container["name"], container["image"]
    if ended := container["state"].get("terminated"):
        if ended.get("reason") == "OOMKilled" and name in MEMORY_CURES:
            return f"its container '{name}' was killed for memory. {MEMORY_CURES[name]}"
        return f"its container '{name}' ended with status {ended['exitCode']}: {_words(ended)}"
    waiting = container["state"].get("waiting", {})
    if waiting.get("reason") == "ErrImageNeverPull":
        return f"its node has no image {image}. Set sandbox.pull, or load the image on every node"
    if waiting.get("reason") in PULL_FAILURES and TOO_MANY_PULLS not in waiting.get("message", ""):
        return f"its node cannot pull {image}: {_words(waiting)}"
    if waiting.get("reason") in START_FAILURES:
        return f"its container '{name}' cannot start: {_words(waiting)}"
    return None


def _condition(pod: Manifest, kind: str) -> Manifest:
    return next((found for found in pod["status"].get("conditions", []) if found["type"] == kind), {})


def _words(state: Manifest) -> str:
    return (state.get("message") or state.get("reason") or "no reason was given").strip().rstrip(".")[-400:]
