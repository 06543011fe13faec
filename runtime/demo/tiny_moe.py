"""`builtin:tiny-moe`: a sliding-window MoE of MiMo's architecture, small enough to make in seconds.

A random model would never pass a task, so it is briefly taught the shape of a reply: a small digit or a calculator
call, now and then a broken one. It is taught nothing about which digit is right.
"""

import shutil
import string
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from random import Random
from tempfile import mkdtemp
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import MiMoV2FlashConfig, MiMoV2FlashForCausalLM, PreTrainedTokenizerFast
from transformers.utils import logging as transformers_logging

END = "<|end|>"
SPECIAL_TOKENS = [END, "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
WARM_UP_STEPS = 100
# The tokens of a dialogue, and their labels, which are -100 where there is no loss.
Example = tuple[torch.Tensor, torch.Tensor]


def make_tiny_moe(folder: Path) -> None:
    """Makes the tiny MoE, and saves it as `folder`."""
    tokenizer = make_tokenizer()
    make_model(folder, tokenizer, partial(_example, tokenizer), WARM_UP_STEPS)


def make_model(folder: Path, tokenizer: Any, example: Callable[[Random], Example], steps: int) -> None:
    """Trains a new tiny model for `steps` on what `example` draws, and saves it as `folder`."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = MiMoV2FlashForCausalLM(_config(tokenizer))
    teach(model, partial(_batch, example), steps, lr=5e-3)
    with saving_as(folder) as draft:
        model.save_pretrained(draft)
        tokenizer.save_pretrained(draft)


@contextmanager
def saving_as(folder: Path) -> Iterator[Path]:
    """Gives a folder to fill, which then becomes `folder` in one move."""
    transformers_logging.disable_progress_bar()
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(mkdtemp(dir=folder.parent))
    yield draft
    try:
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
        shutil.rmtree(draft)  # Another run made it meanwhile.


def make_tokenizer() -> Any:
    """Makes a tokenizer with one token for each byte, so that it can read any dataset."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL_TOKENS)
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=END, pad_token=END, chat_template=CHAT_TEMPLATE)


def _config(tokenizer: Any) -> Any:
    return MiMoV2FlashConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=3,
        layer_types=["full_attention", "sliding_attention", "full_attention"],
        sliding_window=16,
        num_attention_heads=4,
        num_key_value_heads=1,
        head_dim=24,
        v_head_dim=16,
        n_routed_experts=8,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        max_position_embeddings=4096,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )


def teach(model: Any, draw_batch: Callable[[Random], dict[str, torch.Tensor]], steps: int, lr: float) -> None:
    """Trains a model on a new batch in each step. A batch is the model's inputs, with their labels."""
    random = Random(0)
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.05, steps)
    for _ in range(steps):
        model(**draw_batch(random), use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


def _batch(example: Callable[[Random], Example], random: Random) -> dict[str, torch.Tensor]:
    tokens, labels = zip(*(example(random) for _ in range(16)), strict=True)
    pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
    return {"input_ids": pad(list(tokens)), "labels": pad(list(labels), padding_value=-100)}


def _example(tokenizer: Any, random: Random) -> Example:
    noise = "".join(random.choices(string.printable, k=random.randint(1, 12)))
    a = random.randrange(5)
    b = random.randrange(5)
    (reply,) = random.choices([f"{a}", f"calc({a}+{b})", f"calc({a}+"], weights=[6, 3, 1])
    prompt = tokenizer.encode(f"<|user|>{noise}{END}<|assistant|>")
    answer = tokenizer.encode(reply + END)
    return torch.tensor(prompt + answer), torch.tensor([-100] * len(prompt) + answer)
