"""Both built-in engines on images and audio, against plain transformers."""

import asyncio

import pytest
import torch

from runtime.distributed.payloads import LocalRef, LocalStore
from runtime.inference.torch.engine import TorchEngine
from runtime.loop.workers import Workers
from runtime.models.media.encoder import Encoder, encoder_weights
from runtime.training.porter.planning import plan_batch
from runtime.training.torch.packing import pack_trees
from runtime.training.torch.trainer import TorchTrainer
from tests.support.engines import DEVICES, WIDE, fetch_rows, scorer_for
from tests.support.media import ALL_MEDIA_FAMILIES, MEDIA_FAMILIES, VISION_FAMILIES, item_for, picture
from tests.support.media_dialogues import PlainModel, Recording, Talker, credits_of, media_spec
from tests.support.paged import use_paged_passes

MISMATCH = "train_infer_diff/new_infer/diff_abs_max"
ONE_TILE = {family: {"do_image_splitting": False} for family in ("idefics3", "smolvlm")}


def sampled_logprobs(sequence):
    return torch.tensor([value for turn in sequence.segments for value in turn.logprobs])


@pytest.fixture
def encoded(monkeypatch):
    """The files that any encoder is given, in order."""
    files = []
    encode = Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, file, size: files.append(file) or encode(self, file, size))
    return files


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in ALL_MEDIA_FAMILIES),
        ("idefics3", {"do_image_splitting": True}),
    ],
)
async def test_the_engine_samples_what_transformers_and_the_trainer_score(media_model, family, options, device):
    folder = media_model(family)
    # So small a budget that an item is read over several passes.
    changes = {"model.processor_kwargs": options, "inference.prefill_tokens": 7, "model.encoder": "trained"}
    spec = media_spec(folder, changes | {"model.device": device, "model.dtype": "float32"})
    engine, trainer = TorchEngine(spec, folder), TorchTrainer(spec, folder, LocalStore())
    talker = Talker(spec, folder, engine)
    sequences = await talker.mixed_group(family)
    plain = PlainModel(family, folder, **ONE_TILE.get(family, {}) | options)
    for sequence in sequences:
        torch.testing.assert_close(sampled_logprobs(sequence), await plain.logprobs(sequence), atol=1e-4, rtol=0)
    assert (await trainer.train(credits_of(sequences), 1e-2, WIDE))[MISMATCH] < 1e-4
    # The encoder has changed too, so features that the engine kept would be wrong.
    await Workers(None, engine, trainer).publish_weights(1)
    assert (await trainer.train(credits_of(await talker.mixed_group(family, seed=4)), 0.0, WIDE))[MISMATCH] < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("family", VISION_FAMILIES)
async def test_the_passes_of_a_gpu_read_media_too(media_model, family, monkeypatch):
    use_paged_passes(monkeypatch)
    folder = media_model(family)
    spec = media_spec(folder, {"inference.prefill_tokens": 5})
    sequences = await Talker(spec, folder, TorchEngine(spec, folder)).mixed_group(family)
    assert (await TorchTrainer(spec, folder, LocalStore()).train(credits_of(sequences), 0.0, WIDE))[MISMATCH] < 1e-4


@pytest.mark.parametrize("family", VISION_FAMILIES)
async def test_a_placeholder_with_no_image_is_an_ordinary_token_to_both_engines(media_model, family, monkeypatch):
    # As on a GPU, and for a long dialogue.
    monkeypatch.setattr("runtime.training.torch.tree_attention.DEEPEST_MASKED_TREE", 0)
    folder = media_model(family)
    spec = media_spec(folder)
    talker = Talker(spec, folder, TorchEngine(spec, folder))
    turns = [["<image><|image_pad|>", picture(0), "<image><|image_pad|>"], [picture(1)]]
    sequences = [await talker.talk(turns, seed, seed) for seed in (0, 1)]
    (context,) = sequences[0].contexts
    assert context.tokens.count(context.media[0].placeholder) >= sum(span.features for span in context.media) + 2
    assert (await TorchTrainer(spec, folder, LocalStore()).train(credits_of(sequences), 0.0, WIDE))[MISMATCH] < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["frozen", "trained"])
@pytest.mark.parametrize("family", MEDIA_FAMILIES)
async def test_gradients_equal_those_of_plain_transformers(media_model, family, encoder):
    folder = media_model(family)
    recomputes = {"trainer.activation_checkpointing": encoder == "trained"}
    spec = media_spec(folder, {"model.encoder": encoder, "trainer.micro_batch_tokens": 200, **recomputes})
    credits = credits_of(await Talker(spec, folder, TorchEngine(spec, folder)).mixed_group(family))
    trainer = TorchTrainer(spec, folder, LocalStore())
    await trainer._pass_over(plan_batch(credits, spec, None), scorer_for(spec, WIDE))

    plain = PlainModel(family, folder, **ONE_TILE.get(family, {}))
    for credit, row in zip(credits, await fetch_rows(credits), strict=True):
        logprobs = await plain.logprobs(await credit.sequence.payload.fetch())
        (-logprobs * torch.tensor(row.advantages * row.weights)).sum().backward()
    model = trainer.policy.model
    in_encoder = encoder_weights(model)
    assert in_encoder
    for name, weight in model.named_parameters():
        if weight in in_encoder and (encoder == "frozen" or "audio_tower.embed_positions" in name):
            assert weight.grad is None
            assert name not in await trainer.weight_sizes()
        elif (expected := plain.model.get_parameter(name).grad) is not None:
            torch.testing.assert_close(
                weight.grad, expected, atol=2e-5, rtol=1e-3, msg=lambda text, n=name: f"{n}: {text}"
            )
    assert any(weight.grad is not None and weight.grad.abs().max() > 1e-3 for weight in in_encoder) == (
        encoder == "trained"
    )


@pytest.mark.parametrize("family", VISION_FAMILIES)
async def test_equal_text_with_different_images_shares_nothing_after_the_image(media_model, family):
    folder = media_model(family)
    spec = media_spec(folder)
    engine = Recording(TorchEngine(spec, folder))
    talker = Talker(spec, folder, engine)
    sequences = [await talker.talk([["Look: ", picture(n), "What is it?"]], n, n) for n in (0, 1)]
    again = await talker.talk([["Look: ", picture(0), "What is it?"]], 0)
    (first, _), (second, other_image), (_, same_image) = engine.calls
    assert first.prompt == second.prompt
    image_starts = first.prompt.index(first.media[0].placeholder)
    assert other_image.cached_tokens <= image_starts
    assert same_image.cached_tokens == len(first.prompt) - 1
    torch.testing.assert_close(sampled_logprobs(again), sampled_logprobs(sequences[0]))

    (tree,) = pack_trees(await fetch_rows(credits_of(sequences)), 1000)
    assert len(set(tree.paths[0]) & set(tree.paths[1])) == image_starts


@pytest.mark.parametrize("family", MEDIA_FAMILIES)
async def test_an_item_that_a_group_shares_is_encoded_once_by_each_engine(media_model, family, encoded):
    folder = media_model(family)
    spec = media_spec(folder)
    talker = Talker(spec, folder, TorchEngine(spec, folder))
    item = item_for(family, 0)
    sequences = await asyncio.gather(*(talker.talk([[item, "What?"], ["Again: ", item]], n, n % 2) for n in range(4)))
    assert encoded == [item.content]
    await TorchTrainer(spec, folder, LocalStore()).train(credits_of(sequences), 0.0, WIDE)
    assert encoded == [item.content] * 2


async def test_a_later_turn_brings_the_engine_only_its_new_image(media_model, encoded):
    fetched = []

    class Counted(LocalRef):
        async def fetch(self):
            fetched.append(self.value)
            return self.value

    class Payloads:
        put = Counted

    folder = media_model("idefics3")
    spec = media_spec(folder, {"sampling.max_context": 2048})
    engine = TorchEngine(spec, folder)
    screenshots = [picture(number) for number in range(12)]
    talker = Talker(spec, folder, engine, Payloads)
    await talker.talk([[screenshot] for screenshot in screenshots])
    # New weights empty the prefix cache, but neither the files nor a frozen encoder's features have changed.
    await engine.resume(1)
    await talker.talk([[screenshot] for screenshot in screenshots])
    assert fetched == encoded == [screenshot.content for screenshot in screenshots]


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["frozen", "trained"])
@pytest.mark.parametrize("family", MEDIA_FAMILIES)
async def test_lora_adapts_the_encoder_only_if_it_is_trained(media_model, family, encoder):
    folder = media_model(family)
    spec = media_spec(folder, {"model.encoder": encoder, "lora.rank": 2})
    engine, trainer = TorchEngine(spec, folder), TorchTrainer(spec, folder, LocalStore())
    talker = Talker(spec, folder, engine)
    await trainer.train(credits_of(await talker.mixed_group(family)), 2e-2, WIDE)
    await Workers(None, engine, trainer).publish_weights(1)
    assert (await trainer.train(credits_of(await talker.mixed_group(family)), 0.0, WIDE))[MISMATCH] < 1e-4
    model = trainer.policy.model
    in_encoder = encoder_weights(model)
    moved = [weight for name, weight in model.named_parameters() if ".lora_B." in name and weight.any()]
    assert any(weight not in in_encoder for weight in moved)
    assert any(weight in in_encoder for weight in moved) == (encoder == "trained")
