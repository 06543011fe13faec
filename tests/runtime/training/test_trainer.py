"""The built-in trainer on one device. What every trainer does is in tests/engines/megatron/test_contract.py."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from runtime.distributed.payloads import LocalStore
from runtime.errors import InputError
from runtime.inference.torch.engine import TorchEngine
from runtime.loop.workers import Workers
from runtime.models.attention import using_own_attention
from runtime.spec.algorithm import ClipSpec
from runtime.training.torch.packing import pack_trees
from runtime.training.torch.trainer import TorchTrainer
from tests.support.engines import (
    DEVICES,
    PROMPT,
    WIDE,
    accumulate_gradients,
    batch,
    credits_for,
    dialogues,
    fetch_rows,
    make_model,
    needs_gpu,
    same,
    weights_of,
)
from tests.support.helpers import credits_of, make_sequence, smoke_spec
from tests.support.tracing import Trace

ROUTER, EXPERTS = "model.layers.1.mlp.gate.weight", "model.layers.1.mlp.experts.down_proj"
WEIGHTS = pytest.mark.parametrize("lora", [{}, {"rank": 4, "targets": ["q_proj", "v_proj"]}, {"rank": 4}], ids=str)


@pytest.fixture
def make_trainer(tiny_moe):
    return lambda overrides=None: TorchTrainer(smoke_spec(overrides), tiny_moe, LocalStore())


async def test_a_shared_prompt_is_computed_once_and_logits_only_where_there_is_loss(make_trainer):
    model = make_trainer().policy.model
    (tree,) = pack_trees(await fetch_rows(batch()), max_tokens=100)
    with using_own_attention(model):
        logits, which = tree.logits(model)
    assert tree.size == len(PROMPT) + 1 + 2
    # The prompt's last position predicts the first token of both replies.
    assert (len(logits), len(which)) == (4, 5)


@WEIGHTS
@pytest.mark.parametrize(
    ("device", "dtype", "tolerance"),
    [
        ("cpu", "float32", 1e-4),
        ("cpu", "bfloat16", 0.1),
        pytest.param("cuda", "float32", 1e-3, marks=needs_gpu),
        pytest.param("cuda", "bfloat16", 0.1, marks=needs_gpu),
    ],
)
async def test_the_engine_samples_from_the_trained_weights(make_trainer, tiny_moe, lora, device, dtype, tolerance):
    overrides = {"lora": lora, "model.device": device, "model.dtype": dtype}
    trainer, engine = make_trainer(overrides), TorchEngine(smoke_spec(overrides), tiny_moe)
    before = await weights_of(trainer)
    for version in (1, 2, 3):
        metrics = await trainer.train(credits_for(await dialogues(engine, 8, turns=1)), 3e-3, ClipSpec())
        assert metrics["train_infer_diff/new_infer/diff_abs_mean"] < tolerance
        await Workers(None, engine, trainer).publish_weights(version)
    assert not same(before, await weights_of(trainer))


@WEIGHTS
async def test_a_restored_trainer_makes_the_same_next_update(make_trainer, tmp_path, lora):
    trainer, restored = make_trainer({"lora": lora}), make_trainer({"lora": lora, "seed": 1})
    await trainer.train(batch(), 1e-3, WIDE)
    await trainer.save(str(tmp_path))
    await restored.load(str(tmp_path))
    for each in (trainer, restored):
        await each.train(batch(-5.0), 1e-3, WIDE)
    assert same(await weights_of(trainer), await weights_of(restored))


@WEIGHTS
async def test_transformers_loads_the_saved_model(make_trainer, tmp_path, lora):
    trainer = make_trainer({"lora": lora})
    await trainer.train(batch(), 1e-2, WIDE)
    assert "model" in await trainer.save(str(tmp_path))
    tokens = torch.tensor([AutoTokenizer.from_pretrained(tmp_path / "model").encode("1+2")])
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    assert torch.allclose(loaded(tokens).logits, trainer.policy.model(tokens).logits, atol=1e-5)


@pytest.mark.parametrize("lora", [{}, {"rank": 4}], ids=str)
async def test_activation_checkpointing_keeps_less_and_makes_the_same_update(make_trainer, lora):
    kept, weights = {False: [], True: []}, []
    for is_on, sizes in kept.items():
        trainer = make_trainer({"lora": lora, "trainer.activation_checkpointing": is_on})
        micro_batches = pack_trees(await fetch_rows(batch()), 100)
        with torch.autograd.graph.saved_tensors_hooks(lambda t, sizes=sizes: sizes.append(t.numel()) or t, lambda t: t):
            accumulate_gradients(trainer, micro_batches, WIDE)
        await trainer.train(batch(-5.0), 1e-3, WIDE)
        weights.append(await weights_of(trainer))
    assert sum(kept[True]) < sum(kept[False]) / 10
    assert same(*weights)


async def test_state_goes_through_any_filesystem(make_trainer, tmp_path):
    trainer, restored, url = make_trainer(), make_trainer(), f"memory://{tmp_path.name}"
    await trainer.train(batch(), 1e-3, WIDE)
    await trainer.save(url)
    await restored.load(url)
    assert same(await weights_of(trainer), await weights_of(restored))


@pytest.mark.parametrize("router", ["frozen", "base"])
@pytest.mark.slow
async def test_a_checkpoint_with_a_trained_router_loads_and_publishes_the_router_asked_for(
    make_trainer, tmp_path, router
):
    trainer, restored = make_trainer({"trainer.router": "trained"}), make_trainer({"trainer.router": router})
    base = await weights_of(trainer)
    await trainer.train(batch(), 1e-3, WIDE)
    await trainer.save(str(tmp_path))
    assert f"{ROUTER}/exp_avg" in load_file(tmp_path / "optimizer" / "state.safetensors")
    await restored.load(str(tmp_path))
    trained, loaded = await weights_of(trainer), await weights_of(restored)
    assert np.array_equal(loaded[ROUTER], (base if router == "base" else trained)[ROUTER])
    assert np.array_equal(loaded[EXPERTS], trained[EXPERTS])
    assert (await restored.train(batch(), 1e-3, WIDE))["actor/update_skipped"] == 0


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lora", [{}, {"rank": 4}], ids=str)
@pytest.mark.slow
async def test_the_reports_recipe_moves_every_matrix_and_survives_a_checkpoint(make_trainer, tmp_path, lora, device):
    settings = {"lora": lora, "optimizer": "mimo-v2.6", "model.expert_precision": "mxfp4", "model.device": device}
    trainer, restored = make_trainer(settings), make_trainer(settings)
    before = await weights_of(trainer)
    await trainer.train(batch(), 3e-2, WIDE)
    await trainer.save(str(tmp_path))
    await restored.load(str(tmp_path))
    for each in (trainer, restored):
        await each.train(batch(-5.0), 3e-2, WIDE)
    after = await weights_of(trainer)
    assert device == "cuda" or same(after, await weights_of(restored))  # CUDA sums in no fixed order.
    assert not [name for name in after if "proj" in name and np.array_equal(after[name], before[name])]
    state = load_file(tmp_path / "optimizer" / "state.safetensors")
    by_muown = {path.removesuffix("/gain") for path in state if path.endswith("/gain")}
    assert by_muown == {path.rpartition("/")[0] for path in state if "proj" in path} != set()


@pytest.mark.parametrize("target", ["no_such_layer", "embed_tokens"])
def test_lora_targets_that_cannot_work_are_refused(make_trainer, target):
    with pytest.raises(InputError, match=r"lora\.targets"):
        make_trainer({"lora": {"rank": 2, "targets": [target]}})


def test_a_folder_with_no_weights_is_refused(tmp_path, tiny_moe):
    (tmp_path / "config.json").write_bytes((tiny_moe / "config.json").read_bytes())
    with pytest.raises(InputError, match="safetensors"):
        TorchEngine(smoke_spec(), tmp_path)


async def test_in_bfloat16_updates_too_small_for_it_add_up_and_are_saved(make_trainer, tiny_moe, tmp_path):
    trainer = make_trainer({"model.dtype": "bfloat16"})
    for _ in range(3):
        await trainer.train(batch(), 1e-6, WIDE)
    await trainer.save(str(tmp_path))
    before, after = (load_file(folder / "model.safetensors") for folder in (tiny_moe, tmp_path / "model"))
    name = "model.layers.0.self_attn.o_proj.weight"
    assert trainer.policy.model.get_parameter(name).dtype == torch.bfloat16
    assert (after[name] - before[name]).abs().median() == pytest.approx(3e-6, rel=0.05)


async def test_in_bfloat16_only_a_router_that_asks_for_float32_computes_in_it(make_trainer):
    trainer = make_trainer({"model.dtype": "bfloat16"})
    with Trace() as trace:
        accumulate_gradients(trainer, pack_trees(await fetch_rows(batch()), 100), WIDE)
    experts = trainer.policy.model.config.n_routed_experts
    assert "_grouped_mm" in {product.name for product in trace.products if product.dtype == torch.bfloat16}
    in_float32 = [product for product in trace.products if product.dtype == torch.float32 and product.name != "bmm"]
    assert in_float32
    assert all(experts in product.sides for product in in_float32)
    assert {weight.grad.dtype for weight in trainer.policy.model.parameters() if weight.grad is not None} == {
        torch.float32
    }


async def test_one_long_dialogue_makes_no_tensor_that_grows_with_the_square_of_its_length(tmp_path):
    trainer = TorchTrainer(smoke_spec(), make_model("qwen3", tmp_path), LocalStore())
    rows = await fetch_rows(credits_of([make_sequence(reward, [1] * 990, [2] * 10) for reward in (0, 1)]))
    with Trace() as trace:
        accumulate_gradients(trainer, pack_trees(rows, 1000), WIDE)
    assert 1000 < trace.largest < 100 * 1000
