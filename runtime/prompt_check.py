"""Measures a spec's prompts as a run would at its start, but with only the model's tokenizer."""

from pathlib import Path
from pkgutil import resolve_name
from typing import cast

from huggingface_hub import snapshot_download

from runtime.inference.protocol import InferenceEngine
from runtime.models import hub
from runtime.preflight import load_sources
from runtime.rollout.lengths import overlong_prompts
from runtime.rollout.loops import Loops
from runtime.spec import RunSpec
from runtime.spec.schema import ModelSpec
from runtime.tasks.fitting import Overlong, find_overlong
from runtime.tasks.task import Task, TaskSet


async def check_prompts(spec: RunSpec, model_cache: Path) -> dict[str, tuple[TaskSet, list[Overlong]]]:
    """By source."""
    sources, tasks = {source.name: source for source in spec.sources}, await load_sources(spec, {})
    # Nothing is sampled.
    loops = Loops(spec, _tokenizer_folder(spec.model, model_cache), cast(InferenceEngine, None))

    async def measure(source: str, batch: list[Task], is_held_out: bool) -> dict[int, int]:
        return overlong_prompts(loops, sources[source], batch, is_held_out)

    try:
        await loops.start()
        return {name: (tasks[name], await find_overlong(name, tasks[name], measure)) for name in sources}
    finally:
        await loops.close()


def _tokenizer_folder(model: ModelSpec, cache: Path) -> Path:
    model = hub.pin_model(model)
    if hub.is_folder(model):
        return Path(model.name)
    if model.name not in hub.BUILT_IN:
        wanted = [pattern for pattern in hub.WANTED_FILES if "safetensors" not in pattern]
        return Path(
            snapshot_download(model.name, revision=model.revision, allow_patterns=wanted, ignore_patterns="*/*")
        )
    name, maker = hub.BUILT_IN[model.name]
    if not (cache / name).exists():
        resolve_name(maker)(cache / name)
    return cache / name
