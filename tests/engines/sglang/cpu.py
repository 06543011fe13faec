"""What it takes to start the real SGLang on a CPU. The benchmarks use it too."""

import os
import shlex
import socket
from functools import partial
from pathlib import Path

import torch
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

from runtime.demo import tiny_moe as tiny
from runtime.inference.sglang import command

HERE = Path(__file__).parent
VENV = Path(os.environ.get("ROLLHOUSE_SGLANG_VENV") or HERE.parents[2] / ".venv-sglang")
ARGUMENTS = {
    "attention_backend": "torch_native",
    "sampling_backend": "pytorch",
    "disable_overlap_schedule": True,
    "skip_server_warmup": True,
    "sleep_on_idle": True,
}


def write_python(folder):
    """A program for ROLLHOUSE_SGLANG_PYTHON: SGLang's own Python, behind the shim."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this under scripts/without-network.sh."
    assert (VENV / "installed.lock").exists(), "Run scripts/install-sglang.sh first."
    variables = {"PYTHONPATH": HERE / "shim", "HOME": folder, "TMPDIR": folder, "TORCHDYNAMO_DISABLE": 1}
    # Otherwise Qwen3.5's convolutions keep their inputs in bfloat16, even in a float32 model.
    variables["SGLANG_MAMBA_CONV_DTYPE"] = "float32"
    prefix = ["env", "-u", "PYTHONDONTWRITEBYTECODE", *(f"{name}={value}" for name, value in variables.items())]
    program = folder / "sglang-python"
    program.write_text(f'#!/bin/sh\nexec {shlex.join([*prefix, str(VENV / "bin/python")])} "$@"\n')
    program.chmod(0o755)
    return program


def make_model(folder, warm_up_steps=0, **changes):
    """Like `builtin:tiny-moe`, in a family that SGLang runs on a CPU and that Megatron has."""
    tokenizer = tiny.make_tokenizer()
    settings = {
        "vocab_size": 264,
        "hidden_size": 64,
        "intermediate_size": 64,
        "moe_intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "norm_topk_prob": True,
        "tie_word_embeddings": False,
        "eos_token_id": tokenizer.eos_token_id,
    }
    torch.manual_seed(0)
    model = Qwen3MoeForCausalLM(Qwen3MoeConfig(**settings | changes))
    if warm_up_steps:
        tiny.teach(model, partial(tiny._batch, partial(tiny._example, tokenizer)), warm_up_steps, lr=5e-3)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def as_flags(options):
    """For ROLLHOUSE_SGLANG_ARGUMENTS."""
    return " ".join(word for name, value in options.items() for word in command._flag(name, value))
