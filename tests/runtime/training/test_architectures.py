"""What makes a family known: both engines must agree with the model run on plain rows."""

import asyncio
from random import Random

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from runtime.distributed.payloads import LocalStore
from runtime.inference.protocol import GenerationRequest
from runtime.inference.torch.engine import TorchEngine
from runtime.models.families import FAMILIES
from runtime.models.masks import can_share_prefixes
from runtime.spec.algorithm import ClipSpec
from runtime.training.porter.rows import make_row
from runtime.training.torch.packing import pack_padded, pack_trees
from runtime.training.torch.trainer import TorchTrainer
from runtime.trajectory import Context, Segment
from tests.support.engines import DEVICES, KNOWN, UNCLEARED, VOCABULARY, accumulate_gradients, make_model, needs_gpu
from tests.support.helpers import smoke_spec
from tests.support.media import ALL_MEDIA_FAMILIES
from tests.support.paged import use_paged_passes

pytestmark = pytest.mark.slow


@pytest.fixture(params=[*KNOWN, *UNCLEARED])
def folder(request, tmp_path):
    return make_model(request.param, tmp_path)


def plain_logprobs(model, tokens, temperature):
    logits = model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0, :-1]
    return torch.log_softmax(logits / temperature, dim=-1)[range(len(tokens) - 1), tokens[1:]]


def branching_rows(model, temperature):
    """Two-turn dialogues that share a preamble, a prompt, part of a reply, or everything."""
    random = Random(0)

    def draw(count, choices=VOCABULARY):
        return [random.randrange(choices) for _ in range(count)]

    preamble, dialogues = draw(9), []
    for _ in range(2):
        prompt = preamble + draw(random.randint(2, 6))
        for _ in range(4):
            first, result, second = draw(random.randint(1, 7), choices=2), draw(3), draw(random.randint(1, 4))
            dialogues.append([prompt, first, result, second][: random.choice([2, 4])])
    dialogues += [dialogues[0], [draw(3), draw(2)]]
    rows = []
    for parts in dialogues:
        with torch.no_grad():
            exact = iter([0.0, *plain_logprobs(model, [t for part in parts for t in part], temperature).tolist()])
        segments = []
        for index, part in enumerate(parts):
            # Off-policy by enough that the bounds remove some tokens.
            logprobs = [next(exact) + random.uniform(-2, 2) for _ in part]
            segments.append(Segment("", "", part, index % 2 == 1, logprobs if index % 2 else []))
        advantages = np.array([random.uniform(-1, 1) for part in parts[1::2] for _ in part], dtype=np.float32)
        advantages[1::3] = np.nan  # Masked by a penalty.
        rows.append(make_row(Context(segments), advantages, random.uniform(0.01, 0.1)))
    return rows


def reference_gradients(model, rows, temperature):
    """Eq. 1 written out on one padded batch, with none of the trainer's code."""
    width = max(len(row.tokens) for row in rows)
    tokens = torch.tensor(np.array([np.pad(row.tokens, (0, width - len(row.tokens))) for row in rows]))
    real = torch.arange(width) < torch.tensor([[len(row.tokens)] for row in rows])
    logits = model(input_ids=tokens, attention_mask=real.long(), use_cache=False).logits
    logprobs, loss = torch.log_softmax(logits / temperature, dim=-1), 0
    for index, row in enumerate(rows):
        for position, sampled, advantage, weight in zip(
            row.loss_positions, row.sampling_logprobs, row.advantages, row.weights, strict=True
        ):
            logprob = logprobs[index, position - 1, row.tokens[position]]
            if 0.2 <= (ratio := float((logprob.detach() - sampled).exp())) <= 5:
                loss = loss - float(weight * advantage) * ratio * logprob
    loss.backward()
    return take_gradients(model)


def take_gradients(model):
    flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in model.parameters()])
    model.zero_grad()
    return flat.cpu()


def packings(model):
    return [pack_padded, pack_trees] if can_share_prefixes(model.config) else [pack_padded]


def float32_on(device):
    return {"model.device": device, "model.dtype": "float32"}


def test_every_known_family_is_tested_here():
    # Those that cannot be loaded without their encoder are in tests/runtime/media.
    assert {*KNOWN, *ALL_MEDIA_FAMILIES} == {model_type for family in FAMILIES for model_type in family.model_types}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("max_tokens", "is_masked"), [(30, True), (1000, True), (100, False)])
def test_packed_gradients_equal_those_of_padded_rows(folder, max_tokens, is_masked, device, monkeypatch):
    if not is_masked:
        monkeypatch.setattr("runtime.training.torch.tree_attention.DEEPEST_MASKED_TREE", 0)
        monkeypatch.setattr("runtime.training.torch.blockwise.QUERIES_AT_ONCE", 16)
    overrides = {"sampling.temperature": 0.7, "trainer": {"router": "trained", "loss_chunk_tokens": 7}}
    trainer = TorchTrainer(smoke_spec(overrides | float32_on(device)), folder, LocalStore())
    model, plain = trainer.policy.model, AutoModelForCausalLM.from_pretrained(folder, use_kernels=False).eval()
    rows = branching_rows(plain, 0.7)
    expected = reference_gradients(plain, rows, 0.7)
    for pack in packings(model):
        metrics = accumulate_gradients(trainer, pack(rows, max_tokens), ClipSpec())
        assert (take_gradients(model) - expected).norm() < 2e-5 * expected.norm()
        assert 0 < metrics["actor/pg_tis_clipfrac"] < 0.5
        assert metrics["perf/fused_loss"] == 1


async def test_expert_loads_do_not_depend_on_packing_and_equal_the_models_own_choices(folder):
    trainer = TorchTrainer(smoke_spec(), folder, LocalStore())
    model, loads = trainer.policy.model, []
    rows = branching_rows(model, 1.0)
    for pack in packings(model):
        accumulate_gradients(trainer, pack(rows, 60), ClipSpec())
        loads.append(await trainer.expert_load())
    if not hasattr(model.config.get_text_config(), "num_experts_per_tok"):
        assert not any(loads)
        return
    outputs = [model.model(torch.tensor(row.tokens[None, :-1]), output_router_logits=True) for row in rows]
    by_layer = zip(*(output.router_logits for output in outputs), strict=True)
    expected = [torch.cat(logits).topk(2).indices.flatten().bincount(minlength=4).tolist() for logits in by_layer]
    assert [list(load.values()) for load in loads] == [expected] * len(packings(model))


@pytest.mark.parametrize("limits", [{}, {"cache_tokens": 70, "prefill_tokens": 7}], ids=["roomy", "cramped"])
@pytest.mark.parametrize(
    ("device", "is_paged"), [("cpu", False), ("cpu", True), pytest.param("cuda", True, marks=needs_gpu)]
)
async def test_sampled_logprobs_equal_those_of_a_plain_forward_pass(folder, limits, device, is_paged, monkeypatch):
    if is_paged and device == "cpu":
        use_paged_passes(monkeypatch)
    engine = TorchEngine(smoke_spec({"inference": limits, "sampling.max_context": 64} | float32_on(device)), folder)
    model, random = AutoModelForCausalLM.from_pretrained(folder, use_kernels=False).eval(), Random(1)
    preamble = [random.randrange(VOCABULARY) for _ in range(9)]

    async def dialogue(seed):
        tokens = [*preamble, *[seed // 3] * (1 + seed // 3)]
        for _ in range(2):
            reply = await engine.generate(GenerationRequest(tokens, 3 + seed % 4, 0.8, frozenset({0}), seed))
            with torch.no_grad():
                expected = plain_logprobs(model, tokens + reply.tokens, 0.8)[len(tokens) - 1 :]
            assert reply.logprobs == pytest.approx(expected.tolist(), abs=1e-4)
            tokens = [*tokens, *reply.tokens, 7, 8]

    await asyncio.gather(*map(dialogue, range(9)))
