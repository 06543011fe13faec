"""The contract that every trainer keeps, on the built-in one."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from runtime import plugins
from runtime.errors import InputError
from runtime.inference.torch.engine import TorchEngine
from runtime.porter.rows import fetch_rows
from runtime.porter.store import LocalStore
from runtime.spec.schema import ClipSpec
from runtime.training.torch.packing import pack_trees
from runtime.workers import Workers
from tests.helpers import smoke_spec
from tests.runtime.engines import DEVICES, PROMPT, WIDE, batch, credits_for, dialogues, needs_gpu, same, weights_of

ROUTER, EXPERTS = "model.layers.1.mlp.gate.weight", "model.layers.1.mlp.experts.down_proj"
WEIGHTS = pytest.mark.parametrize("lora", [{}, {"rank": 4, "targets": ["q_proj", "v_proj"]}, {"rank": 4}], ids=str)


@pytest.fixture(params=["torch"])
def make_trainer(request, tiny_moe):
    return lambda overrides=None: plugins.TRAINERS.load(request.param)(smoke_spec(overrides), tiny_moe, LocalStore())


async def test_an_update_favours_the_better_sequence(make_trainer):
    trainer = make_trainer()

    def margin():
        first = torch.log_softmax(trainer.policy.model(torch.tensor([PROMPT])).logits[0, -1], dim=-1)
        return float((first[50] - first[60]).detach())

    before = margin()
    metrics = await trainer.train(batch(), 1e-3, WIDE)
    assert margin() > before
    assert (metrics["actor/lr"], metrics["actor/update_skipped"]) == (1e-3, 0)


async def test_a_shared_prompt_is_computed_once_and_logits_only_where_there_is_loss(make_trainer):
    model = make_trainer().policy.model
    (tree,) = pack_trees(await fetch_rows(batch()), max_tokens=100)
    logits, which = tree.logits(model, torch.float32)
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


async def test_state_goes_through_any_filesystem(make_trainer, tmp_path):
    trainer, restored, url = make_trainer(), make_trainer(), f"memory://{tmp_path.name}"
    await trainer.train(batch(), 1e-3, WIDE)
    await trainer.save(url)
    await restored.load(url)
    assert same(await weights_of(trainer), await weights_of(restored))


@pytest.mark.parametrize(("optimizer", "fault"), [("adamw", "loss"), ("muown", "gradient"), ("adamw", "no tokens")])
async def test_a_step_that_is_not_finite_changes_neither_weights_nor_optimizer(make_trainer, optimizer, fault):
    trainer, spared = (make_trainer({"optimizer.kind": optimizer}) for _ in range(2))
    for each in (trainer, spared):
        await each.train(batch(), 1e-3, WIDE)
    bad = {"loss": batch(float("nan")), "gradient": batch(), "no tokens": []}[fault]
    with trainer.policy.model.model.norm.weight.register_hook(lambda g: g / 0 if fault == "gradient" else g):
        assert (await trainer.train(bad, 1e-3, WIDE))["actor/update_skipped"] == 1
    for each in (trainer, spared):
        assert (await each.train(batch(-5.0), 1e-3, WIDE))["actor/update_skipped"] == 0
    assert same(await weights_of(trainer), await weights_of(spared))


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
async def test_weights_that_are_not_finite_are_neither_published_nor_saved(make_trainer, tmp_path, value):
    trainer = make_trainer()
    trainer.policy.model.lm_head.weight.data[3, 3] = value
    with pytest.raises(FloatingPointError, match=r"lm_head\.weight"):
        await weights_of(trainer)
    with pytest.raises(FloatingPointError, match="not saved"):
        await trainer.save(str(tmp_path / "step"))
    assert not (tmp_path / "step").exists()


@pytest.mark.parametrize(("chosen", "moves"), [({}, False), ({"router": "trained"}, True)])
async def test_the_router_is_frozen_unless_it_is_asked_for(make_trainer, chosen, moves):
    trainer = make_trainer({"trainer": chosen})
    before = await weights_of(trainer)
    await trainer.train(batch(), 1e-3, WIDE)
    moved = {name for name, weight in (await weights_of(trainer)).items() if not np.array_equal(weight, before[name])}
    assert (ROUTER in moved, EXPERTS in moved) == (moves, True)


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


async def test_another_optimizer_can_take_over_a_checkpoint(make_trainer, tmp_path):
    trainer, restored = make_trainer(), make_trainer({"optimizer.kind": "muown"})
    await trainer.train(batch(), 1e-3, WIDE)
    await trainer.save(str(tmp_path / "1"))
    await restored.load(str(tmp_path / "1"))
    await restored.train(batch(), 1e-3, WIDE)
    await restored.save(str(tmp_path / "2"))
    state = load_file(tmp_path / "2" / "optimizer" / "state.safetensors")
    assert (state["lm_head.weight/step"], state[f"{EXPERTS}/step"]) == (2, 1)


@pytest.mark.parametrize("target", ["no_such_layer", "embed_tokens"])
def test_lora_targets_that_cannot_work_are_refused(make_trainer, target):
    with pytest.raises(InputError, match=r"lora\.targets"):
        make_trainer({"lora": {"rank": 2, "targets": [target]}})


def test_a_folder_with_no_weights_is_refused(tmp_path, tiny_moe):
    (tmp_path / "config.json").write_bytes((tiny_moe / "config.json").read_bytes())
    with pytest.raises(InputError, match="safetensors"):
        TorchEngine(smoke_spec(), tmp_path)
