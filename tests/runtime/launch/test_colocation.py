"""An engine and a trainer in one process must train exactly as they do apart."""

import pytest
import torch

from runtime.distributed.payloads import LocalStore
from runtime.inference.protocol import GenerationRequest
from runtime.launch import in_process
from runtime.launch.colocation import Colocated
from runtime.models import matmul, packed_weights
from runtime.spec.sharing import can_share_a_process
from runtime.weight_sync.publishing import publish_weights
from tests.support.helpers import smoke_spec
from tests.support.rig import Rig

REQUEST = GenerationRequest(prompt=[5, 6, 7], max_new_tokens=4, temperature=0, seed=0, stop_tokens=())


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [{"algorithm.kl_coef": 0.1}, {"model.dtype": "bfloat16"}, {"model.expert_precision": "mxfp4"}, {"lora.rank": 2}],
    ids=str,
)
async def test_a_run_and_its_resume_give_the_same_numbers_as_with_two_copies(
    tmp_path, tiny_moe, monkeypatch, overrides
):
    overrides = overrides | {"deterministic": True, "optimizer.lr": 1e-3}
    together, apart = Rig(tmp_path / "together", tiny_moe), Rig(tmp_path / "apart", tiny_moe)
    await together.attempt(overrides | {"steps": 1})
    await together.attempt(overrides | {"steps": 3})
    monkeypatch.setattr(in_process, "can_share_a_process", lambda spec: False)
    await apart.attempt(overrides | {"steps": 3})
    assert len(together.series("actor/grad_norm")) == 3
    for tag in ("actor/grad_norm", "actor/pg_loss", "actor/entropy_loss"):
        assert together.series(tag) == apart.series(tag)


@pytest.mark.parametrize("packs", [True, False])
async def test_the_engine_samples_from_the_trainers_new_weights(tiny_moe, monkeypatch, packs):
    monkeypatch.setattr(packed_weights, "prefers_onednn", lambda: packs)
    monkeypatch.setattr(matmul, "FEWEST_WEIGHTS", 0)
    both = Colocated(smoke_spec(), tiny_moe, LocalStore())
    model = both.trainer.policy.model
    for version in (1, 2):
        await both.engine.pause()
        model.get_output_embeddings().weight.data.mul_(0.5)
        await publish_weights(both.trainer, both.engine, version)
        sampled = await both.engine.generate(REQUEST)
        logits = model(input_ids=torch.tensor([REQUEST.prompt + sampled.tokens[:-1]])).logits[0, 2:]
        assert sampled.logprobs == pytest.approx(logits.log_softmax(-1).amax(-1).tolist(), abs=1e-5)


async def test_weights_that_are_not_finite_are_not_lent(tiny_moe):
    both = Colocated(smoke_spec(), tiny_moe, LocalStore())
    both.trainer.policy.model.get_output_embeddings().weight.data[0, 0] = torch.nan
    with pytest.raises(FloatingPointError, match="were not published"):
        await publish_weights(both.trainer, both.engine, 1)


@pytest.mark.parametrize(
    "overrides", [{"sampling.placement": "separate"}, {"trainer.devices": ["cpu", "cpu"]}, {"trainer.step_aside": True}]
)
def test_only_single_engines_that_take_turns_share_a_process(overrides):
    assert can_share_a_process(smoke_spec())
    assert not can_share_a_process(smoke_spec(overrides))
