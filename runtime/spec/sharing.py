"""Whether the inference engine and the trainer are on the same devices, as far as a spec says."""

from runtime.spec.inference import InferenceSpec
from runtime.spec.schema import RunSpec
from runtime.spec.trainer import TrainerSpec


def takes_turns(spec: RunSpec) -> bool:
    """Says whether the trainer may need the engine's devices while that is paused."""
    return spec.sampling.placement == "shared" and overlaps(spec) is not False


def can_share_a_process(spec: RunSpec) -> bool:
    """Says whether the engine and the trainer may be one process, if both are on the same CPU."""
    are_built_in = spec.inference.kind == spec.trainer.kind == "torch"
    return are_built_in and takes_turns(spec) and spec.trainer.device_count == 1 and not spec.trainer.step_aside


def overlaps(spec: RunSpec) -> bool | None:
    """Says whether the spec names one device for both. It returns None if it leaves the choice to the launch."""
    engine, trainer = _named(spec.inference), _named(spec.trainer)
    if engine and trainer:
        return bool(engine & trainer)
    return None


def _named(section: InferenceSpec | TrainerSpec) -> set[str]:
    if section.devices:
        return {"cuda:0" if name == "cuda" else name for name in section.devices}
    if section.device == "cpu":
        return {"cpu"}
    first = (section.device or "").partition(":")[2]
    return {f"cuda:{int(first) + offset}" for offset in range(section.device_count)} if first else set()
