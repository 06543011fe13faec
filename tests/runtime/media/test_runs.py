"""Whole runs on images: what is refused, planned, stored, resumed and exported."""

import json

import pytest
import torch
from transformers import AutoModelForMultimodalLM, AutoProcessor

from runtime.distributed.payloads import LocalStore
from runtime.errors import InputError
from runtime.inference.torch.engine import TorchEngine
from runtime.launch.senses import fit_encoder
from runtime.models.loading import load_meta_model
from runtime.models.media.choosing import load_processor
from runtime.models.media.encoder import encoder_weights
from runtime.rollout.group_file import read_group, write_group
from runtime.training.porter.planning import plan_batch
from runtime.training.torch.trainer import TorchTrainer
from tests.support.engines import WIDE
from tests.support.exports import exported
from tests.support.helpers import sample, smoke_spec
from tests.support.media import picture
from tests.support.media_dialogues import PlainModel, Talker, credits_of, media_spec
from tests.support.published import read_weights
from tests.support.rig import Rig

QWEN = {"model_type": "qwen3_5", "vision_config": {}}
SMOLVLM = {"model_type": "idefics3", "vision_config": {}}
IMAGES = {"sums": {"image"}}


@pytest.mark.parametrize(
    ("config", "kinds", "changes", "encoder"),
    [
        (QWEN, {}, {}, "auto"),
        (QWEN, IMAGES, {}, "frozen"),
        (QWEN, IMAGES, {"model.encoder": "trained"}, "trained"),
        (SMOLVLM, {}, {}, "frozen"),
        (SMOLVLM, {}, {"model.encoder": False}, "off"),
        ({"model_type": "llama"}, {}, {}, "auto"),
    ],
)
def test_the_encoder_is_loaded_only_for_a_run_that_needs_it(config, kinds, changes, encoder):
    assert fit_encoder(smoke_spec(changes), kinds, config).model.encoder == encoder


def test_a_run_on_text_alone_loads_neither_qwens_encoder_nor_its_processor(media_model):
    folder = media_model("qwen3_5")
    assert not encoder_weights(load_meta_model(folder))
    assert load_processor(smoke_spec().model, folder) is None


@pytest.mark.parametrize(
    ("config", "kinds", "changes", "error"),
    [
        ({"model_type": "llama"}, IMAGES, {}, r"have images, .*\(llama\)\. Choose a model of Qwen3\.5"),
        ({"model_type": "gemma3", "vision_config": {}}, IMAGES, {}, r"\(gemma3\)"),
        ({"model_type": "qwen3_5_text"}, IMAGES, {}, "qwen3_5_text"),
        (QWEN, {"sums": {"audio"}}, {}, "Choose a model of Qwen2-Audio"),
        (QWEN, IMAGES, {"model.encoder": "off"}, "model.encoder is 'off'"),
        ({"model_type": "llama"}, {}, {"model.encoder": "trained"}, "has no encoder"),
        (QWEN, IMAGES, {"trainer.kind": "megatron"}, "'megatron' cannot train qwen3_5 models on images"),
        (SMOLVLM, IMAGES, {"inference.kind": "sglang"}, "only to Qwen3.5"),
        (QWEN, IMAGES, {"sources.0.objective": {"kind": "distill", "teacher": "a/b"}}, "A teacher would score"),
    ],
)
def test_media_that_could_not_be_learnt_from_are_refused_with_the_cure(config, kinds, changes, error):
    with pytest.raises(InputError, match=error):
        fit_encoder(smoke_spec(changes), kinds, config)


async def test_the_driver_shares_out_one_dialogues_images_without_reading_them(media_model):
    folder = media_model("idefics3")
    spec = media_spec(folder, {"trainer.data_parallel": 4, "sampling.max_context": 1024})
    talker = Talker(spec, folder, TorchEngine(spec, folder))
    sequences = [await talker.talk([[picture(n) for n in range(8)]], reward=1), await talker.talk([["Text."]])]
    credits = credits_of(sequences)
    for sequence in sequences:
        sequence.media.clear()
    (items,) = plan_batch(credits, spec, None).encoding
    assert sorted(item.encoder for item in items) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert len({item.readers for item in items}) == 1


async def test_a_group_that_is_stored_for_a_restart_keeps_its_images(media_model, tmp_path):
    folder = media_model("idefics3")
    spec = media_spec(folder)
    sequence = await Talker(spec, folder, TorchEngine(spec, folder)).talk([[picture(0)], [picture(1)]])
    write_group(str(tmp_path / "group"), sample(), [sequence], await sequence.fetch_media())
    (read,) = read_group(str(tmp_path / "group"), sample().task).sequences
    assert read.contexts[0].media == sequence.contexts[0].media
    assert await read.fetch_media() == {item.name: item.content for item in (picture(0), picture(1))}


@pytest.mark.slow
async def test_a_run_on_pictures_resumes_and_keeps_only_the_pictures_of_its_kept_steps(
    media_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("runtime.demo.shapes.TASKS", 24)
    (tmp_path / "reward.py").write_text(
        "def score(rollout):\n"
        "    (name,) = rollout.media\n"
        "    assert name in rollout.prompt[0]['content'] and rollout.media[name].startswith(b'\\x89PNG')\n"
        "    return rollout.completion_ids[0] % 2\n"
    )
    folder = media_model("qwen3_5")
    rig = Rig(tmp_path / "run", folder)
    source = {"name": "shapes", "data": {"builtin": "shapes"}, "environment": {"reward": "reward.py:score"}}
    settings = {"model.name": str(folder), "sources": [source], "penalties": [], "code.folder": str(tmp_path)}
    settings |= {"retention.steps": 2, "sampling.max_new_tokens": 3, "evaluation.every": None}
    await rig.attempt(settings | {"steps": 2})
    await rig.attempt(settings | {"steps": 3})
    assert rig.steps() == [1, 2, 3]
    assert max(value for _, value in rig.series("train_infer_diff/new_infer/diff_abs_max")) < 1e-4
    kept = {name for step in (2, 3) for name in rig.archive.media_of(step)}
    assert {file.name for file in (rig.folder / "steps/media").iterdir()} == kept != set()
    with pytest.raises(InputError, match=r"model\.encoder was 'frozen' when the checkpoint was made"):
        await rig.attempt(settings | {"steps": 4, "model.encoder": "trained"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("idefics3", {"model.encoder": "trained"}),
        ("idefics3", {"lora.rank": 2}),
        ("qwen3_5", {"model.encoder": "trained", "lora.rank": 2, "model.processor_kwargs": {"max_pixels": 400}}),
        ("qwen3_5", {}),
        ("qwen2_audio", {"model.encoder": "trained"}),
    ],
)
async def test_an_export_is_the_whole_model_with_the_processor_as_it_was_trained(
    media_model, tmp_path, family, changes
):
    folder = media_model(family)
    spec = media_spec(folder, changes)
    trainer = TorchTrainer(spec, folder, LocalStore())
    sequences = await Talker(spec, folder, TorchEngine(spec, folder)).mixed_group(family)
    await trainer.train(credits_of(sequences), 1e-2, WIDE)
    await trainer.save(str(tmp_path / "checkpoint"))
    # As the server has it, where a launch has not yet decided.
    stored = spec if spec.model.encoder == "trained" else media_spec(folder, changes | {"model.encoder": "auto"})
    export = await exported(stored, tmp_path / "checkpoint", merge=True)

    assert read_weights(export).keys() == read_weights(folder).keys()
    assert json.loads((export / "config.json").read_bytes()) == json.loads((folder / "config.json").read_bytes())
    assert "AutoModelForMultimodalLM" in (export / "README.md").read_text()
    again = media_spec(export, {"model.processor_kwargs": spec.model.processor_kwargs})
    sequences = await Talker(again, export, TorchEngine(again, export)).mixed_group(family)
    assert (await trainer.train(credits_of(sequences), 0.0, WIDE))["train_infer_diff/new_infer/diff_abs_max"] < 1e-4
    # With no settings of its own, plain transformers cuts an image as training did.
    sampled = torch.tensor([value for turn in sequences[0].segments for value in turn.logprobs])
    torch.testing.assert_close(await PlainModel(family, export).logprobs(sequences[0]), sampled, atol=1e-4, rtol=0)


@pytest.mark.slow
async def test_an_exported_adapter_loads_as_its_card_says(media_model, tmp_path):
    folder = media_model("idefics3")
    spec = media_spec(folder, {"lora.rank": 2})
    trainer = TorchTrainer(spec, folder, LocalStore())
    await trainer.train(
        credits_of(await Talker(spec, folder, TorchEngine(spec, folder)).mixed_group("idefics3")), 1e-2, WIDE
    )
    await trainer.save(str(tmp_path / "checkpoint"))
    export = await exported(spec, tmp_path / "checkpoint")
    tokens = torch.tensor([[1, 2, 3]])
    loaded = AutoModelForMultimodalLM.from_pretrained(export)
    torch.testing.assert_close(loaded(input_ids=tokens).logits, trainer.policy.model(input_ids=tokens).logits)
    assert not AutoProcessor.from_pretrained(export).image_processor.do_image_splitting
