"""Under every layout, the loss, the gradients and the update are those of the built-in trainer on one device."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from runtime.porter.planning import plan_batch
from runtime.training.parts import Part
from runtime.training.tensor_files import SavedState
from tests.engines.megatron.trainers import megatron, model_folder, uneven_batch
from tests.helpers import smoke_spec
from tests.runtime.engines import WIDE, weights_of

pytestmark = pytest.mark.engines
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 16}
MODELS = {
    # A dense layer lies between the two that have experts, and three layers do not divide into two stages.
    "moe": ("qwen3_moe", {"num_hidden_layers": 3, "mlp_only_layers": [1], "norm_topk_prob": True}),
    "raw moe": ("qwen3_moe", {"norm_topk_prob": False}),
    "llama": (
        "llama",
        {"tie_word_embeddings": True, "rope_parameters": LLAMA3 | {"low_freq_factor": 1.0, "high_freq_factor": 2.0}},
    ),
    "qwen2": ("qwen2", {"use_sliding_window": False, "layer_types": None}),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "mimo": ("mimo_v2_flash", {"routed_scaling_factor": 2.5}),
    "gpt2": ("gpt2", {}),
}
ROUTED_LAYERS = {"moe": 2, "raw moe": 2, "mimo": 1}
RECOMPUTED = {"activation_checkpointing": True}
CASES = [
    ("moe", megatron(data_parallel=2)),
    ("moe", megatron(tensor_parallel=2)),
    ("moe", megatron(expert_parallel=2)),
    ("moe", megatron(pipeline_parallel=2, **RECOMPUTED)),
    ("raw moe", megatron(data_parallel=2, tensor_parallel=2, expert_parallel=2, **RECOMPUTED)),
    ("llama", megatron(tensor_parallel=2, pipeline_parallel=2)),
    ("llama", megatron()),
    ("qwen2", megatron(tensor_parallel=2)),
    ("qwen3", megatron(tensor_parallel=2)),
    ("mimo", megatron(tensor_parallel=2, expert_parallel=2, **RECOMPUTED)),
    ("mimo", {"data_parallel": 2, **RECOMPUTED}),
    ("llama", {"data_parallel": 2}),
    ("gpt2", {"data_parallel": 2}),
]
# With no momentum and no clipping, AdamW's first moment is the gradient.
PLAIN = {"optimizer": {"beta1": 0, "max_grad_norm": 1e9}}
COMMON = {"trainer.micro_batch_tokens": 64, "trainer.router": "trained", "sampling.temperature": 0.8}


def varied_model(model, folder):
    """Norms start at one and biases at zero, which would hide a wrong mapping."""
    family, changes = MODELS[model]
    folder = model_folder(family, folder, **changes)
    loaded = AutoModelForCausalLM.from_pretrained(folder)
    for weight in loaded.state_dict().values():
        weight += 0.1 * torch.randn_like(weight)
    loaded.save_pretrained(folder)
    return folder


async def step(start_trainer, folder, layout, settings, credits, saved):
    trainer = start_trainer(folder, layout, COMMON | settings)
    plan = plan_batch(credits, smoke_spec({"trainer": layout} | COMMON), version=1)
    metrics = await trainer.train(plan, 1e-2, WIDE)
    await trainer.save(str(saved))
    return trainer, metrics


def largest_difference(these, those):
    """In any weight, relative to that weight's largest value."""
    assert these.keys() == those.keys()
    return max(float(abs(these[name] - value).max() / max(abs(value).max(), 1e-3)) for name, value in those.items())


async def compare(start_trainer, tmp_path, model, layout, tolerance):
    folder, credits = varied_model(model, tmp_path), uneven_batch(ROUTED_LAYERS.get(model, 0))
    alone, expected = await step(start_trainer, folder, {}, PLAIN, credits, tmp_path / "alone")
    split, metrics = await step(start_trainer, folder, layout, PLAIN, credits, tmp_path / "split")
    weights = await weights_of(split)
    states = [SavedState(f"{tmp_path}/{name}/optimizer", map(Part, weights)) for name in ("split", "alone")]
    gradients = [{name: state[f"{name}/exp_avg"] for name in weights} for state in states]
    difference = largest_difference(*gradients)
    print(
        f"loss differs by {abs(metrics['actor/pg_loss'] - expected['actor/pg_loss']):.1e}, gradients {difference:.1e}"
    )
    assert difference < tolerance
    for each in (metrics, expected):
        del each["perf/computed_tokens"]  # Depends on the packing.
    assert metrics == pytest.approx(expected, rel=tolerance, abs=1e-6)
    assert await split.expert_load() == await alone.expert_load()

    loaded, problems = AutoModelForCausalLM.from_pretrained(tmp_path / "split/model", output_loading_info=True)
    assert not any(problems.values())
    assert all(np.array_equal(weight.detach(), weights[name]) for name, weight in loaded.named_parameters())
    # Every rank now computes with the new weights.
    await alone.load(str(tmp_path / "split"))
    again = [(await trainer.train(credits, 0.0, WIDE))["actor/pg_loss"] for trainer in (split, alone)]
    assert again[0] == pytest.approx(again[1], rel=tolerance)
    assert again[0] != pytest.approx(expected["actor/pg_loss"], rel=0.01)


@pytest.mark.parametrize(("model", "layout"), CASES, ids=str)
async def test_loss_and_gradients_equal_those_of_one_device(start_trainer, tmp_path, model, layout):
    await compare(start_trainer, tmp_path, model, layout, 1e-4)
