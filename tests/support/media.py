"""Pictures, recordings, and a small random model of each family that takes them, with its real processor."""

import json
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
import transformers
import trl
from PIL import Image
from transformers import AutoConfig, AutoModelForMultimodalLM

from runtime.demo import tiny_vision
from runtime.demo.tiny_moe import make_tokenizer
from runtime.media.audio import as_wav
from runtime.media.item import Media
from tests.support.engines import EXPERTS, LINEAR_ATTENTION, QWEN_VISION, SMALL

# The templates that these families were published with.
TEMPLATES = Path(trl.__file__).parent / "chat_templates"
VISION_FAMILIES = ["idefics3", "qwen3_5"]
MEDIA_FAMILIES = [*VISION_FAMILIES, "qwen2_audio"]
ALL_MEDIA_FAMILIES = [*MEDIA_FAMILIES, "qwen3_5_moe", "smolvlm"]
QWEN_TOKENS = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
QWEN_ROPE = {
    "rope_type": "default",
    "rope_theta": 100.0,
    "partial_rotary_factor": 0.25,
    "mrope_interleaved": True,
    "mrope_section": [3, 3, 2],
}


def picture_file(seed, size=(40, 24), kind="PNG"):
    """Noise, so that no two are alike and none packs well."""
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
    file = BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def picture(seed, size=(40, 24), kind="PNG"):
    return Media.of(picture_file(seed, size, kind))


def recording(seed, seconds=0.3, rate=16_000):
    return Media.of(as_wav(np.random.default_rng(seed).uniform(-0.5, 0.5, round(seconds * rate)), rate))


def item_for(family, seed):
    """Its size varies with the seed."""
    if family == "qwen2_audio":
        return recording(seed, 0.2 + 0.07 * (seed % 3))
    return picture(seed, (24 + 8 * (seed % 3), 16 + 8 * (seed % 2)))


def make_media_model(family, folder, **text_changes):
    """Saves a model with a tokenizer of bytes, and returns its folder."""
    folder = folder / family
    make = {
        "idefics3": _smolvlm,
        "smolvlm": _smolvlm,
        "qwen3_5": _qwen,
        "qwen3_5_moe": _qwen_moe,
        "qwen2_audio": _qwen_audio,
    }[family]
    tokenizer, settings = make(folder)
    ends = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "max_position_embeddings": 8192}
    settings["text_config"] = SMALL | settings["text_config"] | ends | text_changes
    torch.manual_seed(0)
    model = AutoModelForMultimodalLM.from_config(AutoConfig.for_model(family, **settings))
    for name, weight in model.named_parameters():
        # As drawn, an encoder's features are too faint for a wrong item to show, and a recurrent state forgets at once.
        if weight.dim() > 1:
            weight.data.normal_(0, 0.2 * (32 / max(weight.shape[1], 32)) ** 0.5)
        elif name.endswith("A_log"):
            weight.data.uniform_(-4, -2)
    model.save_pretrained(folder)
    return folder


def _smolvlm(folder):
    processor = tiny_vision.make_processor()
    tokenizer = processor.tokenizer
    tokenizer.add_tokens(["<|im_start|>", *(f"<row_{r}_col_{c}>" for r in (1, 2) for c in (1, 2))], special_tokens=True)
    tokenizer.eos_token = "<end_of_utterance>"
    processor.chat_template = tokenizer.chat_template = (TEMPLATES / "smolvlm.jinja").read_text()
    # As published, it cuts an image into tiles.
    processor.image_processor.do_image_splitting = True
    processor.image_processor.size.longest_edge = 2 * tiny_vision.SIDE
    processor.save_pretrained(folder)
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return tokenizer, {
        "text_config": {"model_type": "llama"},
        "vision_config": vision | {"image_size": tiny_vision.SIDE, "patch_size": tiny_vision.PATCH},
        "scale_factor": tiny_vision.MERGED,
        "image_token_id": processor.image_token_id,
        "pad_token_id": None,
    }


def _qwen(folder):
    tokenizer = _qwen_tokenizer(QWEN_TOKENS)
    tokenizer.chat_template = (TEMPLATES / "qwen3_5_nothink.jinja").read_text()
    tokenizer.save_pretrained(folder)
    size = {"shortest_edge": 16 * 16, "longest_edge": 64 * 64}
    transformers.Qwen2VLImageProcessorPil(patch_size=4, size=size).save_pretrained(folder)
    # SGLang loads the whole processor, and so the one for video too.
    video_settings = {"video_processor_type": "Qwen3VLVideoProcessor", "patch_size": 4, "size": size}
    (folder / "video_preprocessor_config.json").write_text(json.dumps(video_settings))
    start, end, image, video = tokenizer.convert_tokens_to_ids(QWEN_TOKENS[2:])
    return tokenizer, {
        "text_config": LINEAR_ATTENTION | {"head_dim": 64, "rope_parameters": QWEN_ROPE, "full_attention_interval": 2},
        # The published configs have this empty list, and SGLang's default is another.
        "vision_config": QWEN_VISION | {"patch_size": 4, "deepstack_visual_indexes": []},
        "vision_start_token_id": start,
        "vision_end_token_id": end,
        "image_token_id": image,
        "video_token_id": video,
    }


def _qwen_moe(folder):
    tokenizer, settings = _qwen(folder)
    settings["text_config"] |= EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 16}
    return tokenizer, settings


def _qwen_audio(folder):
    tokenizer = _qwen_tokenizer([*QWEN_TOKENS[:2], "<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"])
    extractor = transformers.WhisperFeatureExtractor(feature_size=16, chunk_length=1)
    processor = transformers.Qwen2AudioProcessor(extractor, tokenizer)
    tokenizer.chat_template = processor.chat_template
    processor.save_pretrained(folder)
    tower = {"d_model": 16, "encoder_ffn_dim": 16, "encoder_layers": 1, "encoder_attention_heads": 2}
    return tokenizer, {
        "text_config": {"model_type": "qwen2"},
        "audio_config": tower | {"num_mel_bins": 16, "max_source_positions": 50},
        "audio_token_index": processor.audio_token_id,
    }


def _qwen_tokenizer(special_tokens):
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(special_tokens, special_tokens=True)
    tokenizer.eos_token = "<|im_end|>"
    return tokenizer
