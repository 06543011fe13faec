"""Teaches SmolLM2 to call a tool, for the `tools` workload. TRL's tool loop does not take its own chat template.

It gets Qwen2.5's template, as TRL ships it. After its calls it mostly gives the total and stops. Now and then it starts
a story, whose end it is not taught, so the lengths of its answers are very uneven.
"""

import random
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer
from trl.chat_template_utils import qwen2_5_chat_template

from benchmarks.workloads import MODEL, Messages, add, numbers_to_add, sum_of
from runtime.models.hub import download_model
from runtime.models.loading import load_model
from runtime.spec.schema import ModelSpec

STEPS = 40
DIALOGUES_A_STEP = 3
LEARNING_RATE = 1e-4
STORY_SHARE = 0.2
STORY = "Let me tell you a long story about that. Once upon a time,"
NO_LOSS = -100


def teach(folder: Path) -> None:
    """Writes the taught model and its tokenizer into a folder."""
    base = download_model(ModelSpec(name=MODEL), lambda *_: None)
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.chat_template = qwen2_5_chat_template
    model = load_model(base, torch.device("cpu"), torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    draw = random.Random(0)
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
        # The dialogues follow each other under one system prompt, which is longer than any of them.
        first, *others = (_dialogue(draw) for _ in range(DIALOGUES_A_STEP))
        tokens, labels = _example(tokenizer, first + [message for other in others for message in other[1:]])
        model(input_ids=torch.tensor([tokens]), labels=torch.tensor([labels])).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _dialogue(draw: random.Random) -> Messages:
    total, *rest = numbers = numbers_to_add(draw)
    messages = sum_of(numbers)
    for number in rest:
        call = {"type": "function", "function": {"name": "add", "arguments": {"a": total, "b": number}}}
        total += number
        messages += [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": str(total)},
        ]
    answer = STORY if draw.random() < STORY_SHARE else f"The total is {total}."
    return [*messages, {"role": "assistant", "content": answer}]


def _example(tokenizer: Any, messages: Messages) -> tuple[list[int], list[int]]:
    """Returns a dialogue's tokens, and as labels those that the assistant writes."""

    def render(count: int, **options: Any) -> list[int]:
        return tokenizer.apply_chat_template(messages[:count], tools=[add], return_dict=False, **options)

    tokens = render(len(messages))
    labels = [NO_LOSS] * len(tokens)
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            start = len(render(index, add_generation_prompt=True))
            stop_token = tokens.index(tokenizer.eos_token_id, start)
            end = stop_token if message["content"] == STORY else stop_token + 1
            labels[start:end] = tokens[start:end]
    return tokens, labels
