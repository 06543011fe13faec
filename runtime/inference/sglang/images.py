"""The images of a request, as SGLang takes them. A server that keeps what it has been sent gets each only once."""

import hashlib
from base64 import b64encode
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from runtime.inference.files import FileCache
from runtime.inference.protocol import GenerationRequest, UnreadablePrompt
from runtime.media.images import as_png
from runtime.models.media.choosing import load_processor
from runtime.models.media.qwen3_5 import QwenImageProcessor
from runtime.spec import RunSpec

# Stands for an image that the server should find by its hash. If it does not, it refuses this as no image.
ALREADY_SENT = "data:image/png;base64,AA=="


class WireImage(NamedTuple):
    """An image as a request carries it."""

    data_url: str
    content_hash: str

    @classmethod
    def of(cls, png: bytes) -> "WireImage":
        return cls(f"data:image/png;base64,{b64encode(png).decode()}", f"sha256:{hashlib.sha256(png).hexdigest()}")


def open_file_cache(spec: RunSpec, model_folder: Path) -> FileCache[WireImage] | None:
    """Returns the cache of a run's images, or None if it has none.

    It keeps each as a PNG of the size that the trainer's processor gives it. A server then has nothing to decide: it
    would otherwise resize with another library, and drop transparency where the trainer puts white.
    """
    processor = load_processor(spec.model, model_folder)
    if not isinstance(processor, QwenImageProcessor):
        return None
    return FileCache(
        lambda content: WireImage.of(as_png(processor.resized(content))), lambda image: len(image.data_url)
    )


def image_fields(request: GenerationRequest, images: Mapping[str, WireImage], sent: Container[str]) -> dict[str, Any]:
    """Returns the fields of /generate that give a request's prompt and images. Those in `sent` go by hash alone."""
    names = [span.name for span in request.media]
    return {
        "input_ids": _with_one_placeholder_each(request),
        "image_data": [ALREADY_SENT if name in sent else images[name].data_url for name in names],
        "mm_content_hashes": [images[name].content_hash for name in names],
    }


def _with_one_placeholder_each(request: GenerationRequest) -> list[int]:
    """Returns the prompt as the chat template wrote it. The server expands each placeholder itself."""
    prompt = list(request.prompt)
    for span in reversed(request.media):
        del prompt[span.start + 1 : span.end]
    if prompt.count(request.media[0].placeholder) > len(request.media):
        raise UnreadablePrompt("the dialogue has an image's placeholder token with no image, which SGLang cannot take")
    return prompt
