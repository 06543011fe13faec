"""The processor of Qwen2-Audio."""

from collections.abc import Mapping
from math import ceil
from pathlib import Path
from typing import Any

import torch
from transformers import AutoProcessor
from transformers.masking_utils import create_bidirectional_mask

from runtime.errors import InputError
from runtime.media.audio import decode_audio, samples_in
from runtime.media.errors import MediaError
from runtime.media.marks import Kind
from runtime.media.spans import Expansion


class QwenAudioProcessor:
    """The `MediaProcessor` that reads a recording as Whisper does, and gives it a feature for every 40 ms."""

    kind: Kind = "audio"

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        if settings:
            raise InputError("model.processor_kwargs is for image processors, and this model takes audio. Remove it.")
        self._processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        self._extractor = self._processor.feature_extractor

    def expansion(self, content: bytes) -> Expansion:
        extractor = self._extractor
        samples = samples_in(content, extractor.sampling_rate)
        # The extractor would drop the rest without a word.
        if samples > extractor.n_samples:
            raise MediaError(
                f"is longer than the {extractor.chunk_length} s that this model hears. Cut it into pieces."
            )
        features = _positions(ceil(samples / extractor.hop_length)) // 2
        if not features:
            raise MediaError("is too short for this model to hear. Pad it with silence.")
        placeholder = self._processor.audio_token
        return Expansion(placeholder, self._processor.audio_token_id, placeholder * features)

    def encode(self, backbone: Any, content: bytes) -> torch.Tensor:
        rate = self._extractor.sampling_rate
        inputs = self._extractor(
            decode_audio(content, rate), sampling_rate=rate, return_attention_mask=True, return_tensors="pt"
        ).to(backbone.device)
        tower = backbone.audio_tower
        heard = _positions(int(inputs.attention_mask.sum()))
        # Every recording is padded to one length, and the encoder must not attend to the padding.
        is_heard = torch.arange(tower.max_source_positions, device=backbone.device)[None] < heard
        mask = create_bidirectional_mask(tower.config, is_heard[..., None].to(tower.dtype), is_heard)
        encoded = tower(inputs.input_features, attention_mask=mask).last_hidden_state
        return backbone.multi_modal_projector(encoded[0, : heard // 2])


def _positions(frames: int) -> int:
    """Returns what the encoder's convolution leaves of a spectrogram's frames. Its last layer halves them again."""
    return (frames + 1) // 2
