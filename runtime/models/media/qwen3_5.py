"""The processor of Qwen3.5."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import AutoConfig
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from runtime.media.images import decode_image, size_of_image
from runtime.media.marks import Kind
from runtime.media.spans import Expansion
from runtime.models.media.settings import load_image_processor
from runtime.models.tokenizer import load_tokenizer


class QwenImageProcessor:
    """The `MediaProcessor` that keeps an image's shape, and gives it a feature for each square of a grid.

    It uses the image processor alone, since the whole one loads the one for video too, which needs torchvision.
    """

    kind: Kind = "image"

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self._images = load_image_processor(folder, settings)
        self._square = self._images.patch_size * self._images.merge_size
        self._placeholder_id = AutoConfig.from_pretrained(folder, trust_remote_code=False).image_token_id
        self._placeholder = load_tokenizer(folder).convert_ids_to_tokens(self._placeholder_id)

    def expansion(self, content: bytes) -> Expansion:
        columns, rows = (side // self._square for side in self._size_for(content))
        return Expansion(self._placeholder, self._placeholder_id, self._placeholder * rows * columns, (rows, columns))

    def encode(self, backbone: Any, content: bytes) -> torch.Tensor:
        inputs = self._images([decode_image(content)], return_tensors="pt").to(backbone.device)
        (features,) = backbone.get_image_features(inputs.pixel_values, inputs.image_grid_thw).pooler_output
        return features

    def resized(self, content: bytes) -> Image.Image:
        """Returns an image as the encoder sees it."""
        return decode_image(content).resize(self._size_for(content), self._images.resample)

    def _size_for(self, content: bytes) -> tuple[int, int]:
        width, height = size_of_image(content)
        pixels = self._images.size
        height, width = smart_resize(height, width, self._square, pixels.shortest_edge, pixels.longest_edge)
        return width, height
