"""The contract that every trainer keeps, on the built-in one."""

import asyncio

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from runtime import plugins
from runtime.errors import InputError
from runtime.inference.protocol import GenerationRequest
from runtime.inference.torch.engine import TorchEngine
from runtime.porter.rows import fetch_rows
from runtime.porter.store import LocalRef, LocalStore
from runtime.spec.schema import ClipSpec
from runtime.training.torch.packing import pack_trees
from runtime.trajectory import Context, Reward, Segment, Sequence, SequenceSummary, StopReason
from runtime.workers import Workers
from tests.helpers import credits_of, make_sequence, smoke_spec

PROMPT = list(range(10, 40))
WIDE = ClipSpec(positive_low=0, negative_low=0, positive_high=1e9, negative_high=1e9)
WEIGHTS = pytest.mark.parametrize("lora", [{}, {"rank": 4, "targets": ["q_proj", "v_proj"]}, {"rank": 4}], ids=str)
needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


@pytest.fixture(params=plugins.TRAINERS.built_in)
def make_trainer(request, tiny_moe):
    return lambda overrides=None: plugins.TRAINERS.load(request.param)(smoke_spec(overrides), tiny_moe, LocalStore())


def batch(logprob=-6.0):
    sequences = [make_sequence(1, PROMPT, [50, 51], logprob), make_sequence(0, PROMPT, [60, 61, 62], logprob)]
    return credits_of(sequences)


async def weights_of(trainer):
    buckets = [await (await trainer.export_weights(names)).fetch() for names in await trainer.weight_buckets()]
    return {name: array.copy() for bucket in buckets for name, array in bucket.items()}


def same(these, those):
    return these.keys() == those.keys() and all(np.array_equal(these[name], those[name]) for name in these)


async def sampled_batch(engine):
    replies = await asyncio.gather(
        *(engine.generate(GenerationRequest(PROMPT, 5, 1, frozenset(), s)) for s in range(8))
    )
    summaries = []
    for index, reply in enumerate(replies):
        context = Context([Segment("user", "", PROMPT), Segment("assistant", "", reply.tokens, True, reply.logprobs)])
        sequence = Sequence([context], StopReason.ANSWERED, Reward(index % 2))
        summaries.append(SequenceSummary.of(sequence, LocalRef(sequence)))
    return credits_of(summaries)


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
        metrics = await trainer.train(await sampled_batch(engine), 3e-3, ClipSpec())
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


async def test_a_gradient_that_is_not_finite_changes_nothing(make_trainer):
    trainer = make_trainer()
    before = await weights_of(trainer)
    assert (await trainer.train(batch(float("nan")), 1e-3, WIDE))["actor/update_skipped"] == 1
    assert same(before, await weights_of(trainer))
    assert (await trainer.train(batch(), 1e-3, WIDE))["actor/update_skipped"] == 0


@pytest.mark.parametrize("target", ["no_such_layer", "embed_tokens"])
def test_lora_targets_that_cannot_work_are_refused(make_trainer, target):
    with pytest.raises(InputError, match=r"lora\.targets"):
        make_trainer({"lora": {"rank": 2, "targets": [target]}})


def test_a_folder_with_no_weights_is_refused(tmp_path, tiny_moe):
    (tmp_path / "config.json").write_bytes((tiny_moe / "config.json").read_bytes())
    with pytest.raises(InputError, match="safetensors"):
        TorchEngine(smoke_spec(), tmp_path)
