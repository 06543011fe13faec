"""From a model's name to a folder on this machine. Imports no torch, so the web process can check a name."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

from httpx2 import TransportError
from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError, RemoteEntryNotFoundError
from tqdm import tqdm

from runtime.deadlines import Deadline, Overdue
from runtime.errors import InputError, suggest
from runtime.models.configs import check_config, load_config
from runtime.models.rope import scaled_config
from runtime.spec.schema import ModelSpec

TINY_MOE = "builtin:tiny-moe"
TINY_MOE_FOLDER = "tiny-moe-1"
TINY_VISION = "builtin:tiny-vision"
LAB = "builtin:lab"
# Models that are made on the spot: each one's folder in the cache, and what makes it.
BUILT_IN = {
    TINY_MOE: (TINY_MOE_FOLDER, "runtime.demo.tiny_moe:make_tiny_moe"),
    "builtin:tiny-agent": ("tiny-agent-1", "runtime.demo.tiny_agent:make_tiny_agent"),
    TINY_VISION: ("tiny-vision-1", "runtime.demo.tiny_vision:make_tiny_vision"),
    LAB: ("lab-1", "runtime.demo.lab.warm_start:make_lab"),
}
# No pickles and no Python: loading either would run a stranger's code.
WANTED_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model", "*.tiktoken"]
# Left alone, the Hub's client waits six minutes for a config, and for ever for a list of files. A user waits for
# the config. A download is counted in pieces of 10 MB, which a slow line takes long to bring.
CONFIG_SECONDS = 8
STALL_SECONDS = 180


def progress_file(folder: Path) -> Path:
    """Returns the file in which the maker of a built-in model tells the runs that wait for it how far it is."""
    return folder.with_suffix(".progress")


def progress_of(folder: Path) -> str:
    """Says how far the making of a built-in model is."""
    with suppress(FileNotFoundError):
        if progress := progress_file(folder).read_text():
            return progress
    return "it can take minutes"


def is_folder(model: ModelSpec) -> bool:
    """Says whether the model's name is a path on this machine."""
    return model.name.startswith(("/", ".", "~"))


def pin_model(model: ModelSpec) -> ModelSpec:
    """Pins a policy or a teacher as `pin_revision` does, and refuses one whose config shows that it cannot be used."""
    pinned = pin_revision(model)
    if pinned.name not in BUILT_IN:
        check_config(read_config(pinned), pinned.name)
    elif pinned.rope_scaling.given:
        raise InputError(f"The rope of the built-in model '{pinned.name}' cannot be scaled. Remove model.rope_scaling.")
    return pinned


def pin_revision(model: ModelSpec) -> ModelSpec:
    """Checks that the model exists, fetching only its config, and records which commit it is."""
    if model.name.startswith("builtin:"):
        if model.name not in BUILT_IN:
            raise InputError(f"There is no model named '{model.name}'. {suggest(model.name, BUILT_IN)}")
        return model
    if is_folder(model):
        load_config(Path(model.name), model.name)
        return model
    try:
        folder = _fetch_config(model).parent
    except RemoteEntryNotFoundError:
        raise InputError(
            f"'{model.name}' has no config.json on the Hugging Face Hub. It may hold only an adapter or GGUF files. "
            "Choose a whole model with safetensors weights."
        ) from None
    except (HFValidationError, HfHubHTTPError, LocalEntryNotFoundError, TransportError) as error:
        raise _unavailable(model, error) from None
    load_config(folder, model.name)
    return model.model_copy(update={"revision": folder.name})


def read_config(model: ModelSpec, may_download: bool = True) -> dict[str, Any]:
    """Returns the config.json of a folder or a Hub model, with the spec's rope. A built-in model has none yet."""
    try:
        file = Path(model.name, "config.json") if is_folder(model) else _fetch_config(model, may_download)
        config = dict(json.loads(file.read_bytes()))
    except (HFValidationError, HfHubHTTPError, TransportError, OSError, TypeError, ValueError):
        state = "cannot be read" if may_download else "is not on this machine yet"
        raise InputError(f"The config.json of '{model.name}' {state}.") from None
    return scaled_config(config, model)


def download_model(model: ModelSpec, on_progress: Callable[[int, int], None], with_weights: bool = True) -> Path:
    """Downloads a Hub model, and returns its folder. `on_progress` gets the bytes fetched so far, and their total."""
    finished = False
    fetched = 0

    class Progress(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **(options | {"file": StringIO(), "disable": False}))
            # The Hub client keeps a second bar of bytes, which counts them as they are written out.
            self.reports = self.unit == "B" and self.desc.startswith("Download")

        def display(self, *args: Any, **options: Any) -> None:
            nonlocal fetched
            # A bar is drawn once more when it is garbage-collected, which can be long after.
            if getattr(self, "reports", False) and self.total and not finished:
                fetched = int(self.n)
                on_progress(fetched, int(self.total))

    stalled = f"The Hugging Face Hub stopped sending '{model.name}'. Check the network, and HF_ENDPOINT if it is set."
    download = partial(
        snapshot_download,
        model.name,
        revision=model.revision,
        allow_patterns=[pattern for pattern in WANTED_FILES if with_weights or "safetensors" not in pattern],
        ignore_patterns="*/*",
        tqdm_class=Progress,
    )
    try:
        return Path(Deadline(STALL_SECONDS, stalled, lambda: fetched).call(download))
    except TransportError as error:
        raise Overdue(stalled) from error
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        raise _unavailable(model, error) from None
    finally:
        finished = True


def _fetch_config(model: ModelSpec, may_download: bool = True) -> Path:
    """Returns a Hub model's config.json within seconds. If the Hub is silent, a copy on this machine will do."""
    fetch = partial(hf_hub_download, model.name, "config.json", revision=model.revision)
    silent = (
        f"Cannot get the model '{model.name}': the Hugging Face Hub gave no answer in {CONFIG_SECONDS} s, and there "
        "is no copy on this machine. Check the network, and HF_ENDPOINT if it is set."
    )
    try:
        return Path(Deadline(CONFIG_SECONDS, silent).call(lambda: fetch(local_files_only=not may_download)))
    except Overdue:
        with suppress(LocalEntryNotFoundError):
            return Path(fetch(local_files_only=True))
        raise


def _unavailable(model: ModelSpec, error: Exception) -> InputError:
    refusal = next((e for e in (error, error.__cause__) if isinstance(e, HfHubHTTPError)), None)
    if isinstance(error, HFValidationError):
        cause = "that is neither a folder nor a name of the form owner/model"
    elif refusal is not None:
        cause = f"the Hugging Face Hub answered {refusal.response.status_code}"
    else:
        cause = "the Hugging Face Hub cannot be reached and there is no copy on this machine"
    at = f" at revision '{model.revision}'" if model.revision else ""
    return InputError(
        f"Cannot get the model '{model.name}'{at}: {cause}. "
        "Check the spelling of model.name; for a private or gated model, set HF_TOKEN."
    )
