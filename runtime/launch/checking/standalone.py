"""Opens a spec with no server, no Ray and no weights, for the commands that only read its tokenizer."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from runtime.distributed.payloads import LocalStore
from runtime.inference.protocol import InferenceEngine
from runtime.launch.preflight import load_sources
from runtime.launch.senses import config_before_loading, fit_encoder, kinds_by_source
from runtime.media.store import TaskMedia
from runtime.models import hub
from runtime.models.rope import scaled_folder
from runtime.models.tokenizer import load_tokenizer
from runtime.models.without_weights import folder_without_weights
from runtime.rollout.host import RolloutHost
from runtime.spec import RunSpec
from runtime.tasks.stored_files import with_dataset_files
from runtime.tasks.task import TaskSet
from runtime.usercode.pinning import pin_code, unpack_code


@dataclass(frozen=True)
class OpenSpec:
    """A spec with its tasks loaded, and a started rollout host that cannot sample."""

    spec: RunSpec
    tasks: dict[str, TaskSet]
    host: RolloutHost
    # Has the model's config and tokenizer, and perhaps no weights.
    model_folder: Path


@asynccontextmanager
async def open_spec(
    spec: RunSpec, model_cache: Path, dataset_urls: Mapping[str, str], load: Callable[[Path], Any] = load_tokenizer
) -> AsyncIterator[OpenSpec]:
    """Loads what a launch would, but for the engines.

    `dataset_urls` has the folder of each uploaded dataset, and `load` loads the tokenizer.
    """
    with TemporaryDirectory(prefix="rollhouse-check-") as scratch:
        # From a snapshot, so that a file which a run would not have is missing here too.
        spec = unpack_code(pin_code(spec, scratch), scratch, Path(scratch))
        spec = with_dataset_files(spec, dataset_urls)
        task_media = TaskMedia.of(f"{scratch}/tasks", dataset_urls.values())
        tasks = await load_sources(spec, dataset_urls, task_media.keep)
        spec = spec.model_copy(update={"model": hub.pin_revision(spec.model)})
        folder = folder_without_weights(spec.model, model_cache, Path(scratch))
        if (folder / "config.json").exists():  # A built-in model has none until it is made.
            folder = scaled_folder(folder, spec.model, Path(scratch))
        spec = fit_encoder(spec, kinds_by_source(tasks), config_before_loading(spec), trains=False)
        no_engine = cast(InferenceEngine, None)
        host = RolloutHost(spec, folder, no_engine, LocalStore(), tokenizer=load(folder), task_media=task_media)
        try:
            await host.start()
            yield OpenSpec(spec, tasks, host, folder)
        finally:
            await host.close()
