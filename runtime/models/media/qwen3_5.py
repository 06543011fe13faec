"""The processor of Qwen3.5."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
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
        self._placeholder_id = AutoConfig.from_pretrained(folder, trust_remote_code=False).image_token_id
        self._placeholder = load_tokenizer(folder).convert_ids_to_tokens(self._placeholder_id)

    def expansion(self, content: bytes) -> Expansion:
        images = self._images
        square = images.patch_size * images.merge_size
        width, height = size_of_image(content)
        height, width = smart_resize(height, width, square, images.size.shortest_edge, images.size.longest_edge)
        rows, columns = height // square, width // square
        return Expansion(self._placeholder, self._placeholder_id, self._placeholder * rows * columns, (rows, columns))

    def encode(self, backbone: Any, content: bytes) -> torch.Tensor:
        inputs = self._images([decode_image(content)], return_tensors="pt").to(backbone.device)
        (features,) = backbone.get_image_features(inputs.pixel_values, inputs.image_grid_thw).pooler_output
        return features
