"""The processor of SmolVLM, which has the architecture of Idefics 3."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, Idefics3Processor

from runtime.media.images import decode_image, size_of_image
from runtime.media.marks import Kind
from runtime.media.spans import Expansion
from runtime.models.media.settings import load_image_processor
from runtime.models.tokenizer import load_tokenizer


class SmolVlmProcessor:
    """The `MediaProcessor` that gives each tile of an image a fixed number of features."""

    kind: Kind = "image"

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        side = config.vision_config.image_size // config.vision_config.patch_size // config.scale_factor
        self._images = load_image_processor(folder, settings)
        # SmolVLM2's own processor writes the same tokens, but cannot be loaded without torchvision.
        self._processor = Idefics3Processor(self._images, load_tokenizer(folder), image_seq_len=side**2)

    def expansion(self, content: bytes) -> Expansion:
        width, height = size_of_image(content)
        _, rows, columns = self._images.get_number_of_image_patches(height, width, {})
        processor = self._processor
        text = processor.replace_image_token({"rows": [[rows]], "cols": [[columns]]}, 0)
        return Expansion(processor.image_token, processor.image_token_id, text)

    def encode(self, backbone: Any, content: bytes) -> torch.Tensor:
        inputs = self._images([[decode_image(content)]], return_tensors="pt").to(backbone.device)
        (features,) = backbone.get_image_features(inputs.pixel_values, inputs.get("pixel_attention_mask")).pooler_output
        return features
