"""The types that a plugin implements or is handed: `from rollhouse.plugins import Rule, Hit`.

They are the server's own classes, each imported when it is first asked for. So they need the full distribution, as a
plugin does, while the rest of `rollhouse` stays independent of it.
"""

from importlib import import_module
from typing import Any

_NAMES_BY_MODULE = {
    "runtime.environments.protocol": ("Caution", "Environment", "Episode", "GatewayAccess", "Reach"),
    "runtime.harness.protocol": ("Tool", "ToolCall", "ToolContext", "ToolSchema"),
    "runtime.inference.backend": ("InferenceBackend",),
    "runtime.inference.protocol": ("Capacity", "EngineError", "Generation", "GenerationRequest", "InferenceEngine"),
    "runtime.jobs.context": ("JobContext",),
    "runtime.jobs.kinds": ("JobKind",),
    "runtime.jobs.request": ("JobOptions",),
    "runtime.media.item": ("Media",),
    "runtime.rollout.tool_formats": ("ToolFormat",),
    "runtime.sandbox.backend": ("SandboxBackend",),
    "runtime.spec.environment_traits": ("EnvironmentTraits",),
    "runtime.sandbox.protocol": ("Completed", "Sandbox", "SandboxError"),
    "runtime.spec.penalties": ("Auditor", "Grader", "Rule"),
    "runtime.tasks.task": ("Task",),
    "runtime.training.backend": ("TrainerBackend",),
    "runtime.training.losses.base": ("Loss", "LossInputs", "LossResult"),
    "runtime.training.protocol": ("Trainer",),
    "runtime.trajectory": ("Context", "Finding", "Flag", "Group", "Hit", "Reward", "Segment", "Sequence"),
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = import_module(_MODULES[name])
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{name} comes from the `runtime` package of the Rollhouse server ({error}). Install the full `rollhouse` "
            "distribution and not `rollhouse-client`, and see that no module of yours named `runtime` hides it."
        ) from error
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__
