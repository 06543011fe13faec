"""`builtin:tiny-vision`: a model of SmolVLM's architecture, small enough to make in a minute.

A random encoder sees nothing that a reward could build on, so the model is taught to say how many shapes it sees when
it is asked to describe a picture. To the question of `builtin: shapes` it is taught to reply with a digit that is drawn
at random. That this digit should be the count is left for RL to find.
"""

from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import torch
from transformers import Idefics3Config, Idefics3ForConditionalGeneration, Idefics3ImageProcessorPil, Idefics3Processor

from runtime.demo.shapes import COUNTS, QUESTION, SIDE, draw_shapes
from runtime.demo.tiny_moe import END, make_tokenizer, saving_as, teach

CHAT_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{% if message.content is string %}{{ message.content }}"
    "{% else %}{% for part in message.content %}{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}"
    "{% endif %}<|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
IMAGE_TOKENS = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
PATCH = 8
# Each square of this many patches to a side becomes one token.
MERGED = 2
DESCRIBE = "What do you see?"
STEPS = 600
BATCH = 16


def make_tiny_vision(folder: Path) -> None:
    """Makes the tiny vision model, and saves it as `folder`."""
    processor = make_processor()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = Idefics3ForConditionalGeneration(_config(processor.tokenizer))
    teach(model, partial(_lessons, processor), STEPS, lr=2e-3)
    with saving_as(folder) as draft:
        model.save_pretrained(draft)
        processor.save_pretrained(draft)


def save_settings(folder: Path) -> None:
    """Saves all of the model but its weights."""
    processor = make_processor()
    processor.save_pretrained(folder)
    _config(processor.tokenizer).save_pretrained(folder)


def make_processor() -> Any:
    """Makes a processor that scales any image to one small tile, with a tokenizer that has a token for each byte."""
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(IMAGE_TOKENS, special_tokens=True)
    tokenizer.chat_template = CHAT_TEMPLATE
    tile = {"longest_edge": SIDE}
    images = Idefics3ImageProcessorPil(size=tile, max_image_size=tile, do_image_splitting=False)
    return Idefics3Processor(images, tokenizer, (SIDE // PATCH // MERGED) ** 2, CHAT_TEMPLATE)


def _config(tokenizer: Any) -> Any:
    layers = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    tokens = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    return Idefics3Config(
        text_config={
            "model_type": "llama",
            "vocab_size": len(tokenizer),
            "max_position_embeddings": 4096,
            **layers,
            **tokens,
        },
        vision_config={"image_size": SIDE, "patch_size": PATCH, **layers, "num_hidden_layers": 1},
        scale_factor=MERGED,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )


def _lessons(processor: Any, random: Random) -> dict[str, torch.Tensor]:
    """Draws a batch of dialogues. Three in four describe a picture, and the rest guess at the question."""
    pictures = []
    texts = []
    for _ in range(BATCH):
        count = random.choice(COUNTS)
        pictures.append([draw_shapes(count, random)])
        asked, reply = (DESCRIBE, f"{count} of them") if random.random() < 0.75 else (QUESTION, random.choice(COUNTS))
        texts.append(f"<|user|><image>{asked}{END}<|assistant|>{reply}{END}")
    batch = dict(processor(text=texts, images=pictures, padding=True, return_tensors="pt"))
    tokens = batch["input_ids"]
    opens_reply = tokens == processor.tokenizer.convert_tokens_to_ids("<|assistant|>")
    is_reply = (opens_reply.cumsum(dim=1) > 0) & ~opens_reply & batch.pop("attention_mask").bool()
    return batch | {"labels": tokens.masked_fill(~is_reply, -100)}
