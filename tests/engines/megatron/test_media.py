"""Images and audio under FSDP2, where one rank may encode an item that another reads."""

import pytest

from runtime.inference.torch.engine import TorchEngine
from runtime.training.porter.planning import plan_batch
from tests.engines.megatron.trainers import largest_difference
from tests.support.engines import WIDE, weights_of
from tests.support.media import make_media_model
from tests.support.media_dialogues import Talker, credits_of, media_spec

pytestmark = pytest.mark.engines
# With so large an epsilon, a step is in proportion to its gradient, and does not magnify rounding.
SMOOTH = {"optimizer.eps": 1.0, "trainer.micro_batch_tokens": 400}


@pytest.mark.parametrize(
    ("family", "encoder", "changes"),
    [
        ("idefics3", "trained", {"trainer.activation_checkpointing": True}),
        ("qwen3_5", "trained", {"lora.rank": 4}),
        ("qwen3_5", "frozen", {}),
        ("qwen2_audio", "trained", {}),
    ],
)
async def test_two_ranks_train_on_media_as_one_device_does(start_trainer, tmp_path, family, encoder, changes):
    folder = make_media_model(family, tmp_path)
    changes = SMOOTH | changes | {"model.encoder": encoder}
    spec = media_spec(folder, changes | {"trainer.data_parallel": 2})
    credits = credits_of(await Talker(spec, folder, TorchEngine(spec, folder)).mixed_group(family))
    items = [item for of_round in plan_batch(credits, spec, None).encoding for item in of_round]
    assert any(item.readers != {item.encoder} for item in items)

    split, alone = start_trainer(folder, {"data_parallel": 2}, changes), start_trainer(folder, {}, changes)
    before = {name: weight.copy() for name, weight in (await weights_of(alone)).items()}
    for name, trainer in {"split": split, "alone": alone}.items():
        assert (await trainer.train(credits, 0.1, WIDE))["train_infer_diff/new_infer/diff_abs_max"] < 1e-4
        await trainer.save(str(tmp_path / name))
    # Each goes on from the other's checkpoint.
    for name, trainer in {"alone": split, "split": alone}.items():
        await trainer.load(str(tmp_path / name))
        await trainer.train(credits, 0.1, WIDE)
    after = await weights_of(split)
    assert largest_difference(after, await weights_of(alone)) < 1e-4
    in_encoder = {name: weight for name, weight in after.items() if "vis" in name or "audio" in name}
    assert bool(in_encoder) == (encoder == "trained")
    if in_encoder:
        assert largest_difference(in_encoder, {name: before[name] for name in in_encoder}) > 1e-3
