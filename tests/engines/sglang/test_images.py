"""A real server samples dialogues with images, and the trainer learns from them."""

from dataclasses import replace

import orjson
import pytest

from runtime.distributed.payloads import LocalStore
from runtime.inference.protocol import UnreadablePrompt
from runtime.inference.sglang.client import Client
from runtime.inference.sglang.engine import SglangEngine
from runtime.loop.workers import Workers
from runtime.models.checks import check_model
from runtime.training.torch.trainer import TorchTrainer
from tests.engines.sglang import cpu
from tests.engines.sglang.conftest import LAUNCHED, SETTINGS
from tests.support.engines import WIDE
from tests.support.media import make_media_model, picture
from tests.support.media_dialogues import Recording, Talker, credits_of, media_spec

pytestmark = [pytest.mark.engines, pytest.mark.timeout(600)]
MISMATCH = "train_infer_diff/new_infer/diff_abs_max"


async def test_the_server_sees_what_the_trainer_sees_and_is_sent_each_image_once(sglang_python, tmp_path, monkeypatch):
    sizes = []
    generate = Client.generate
    monkeypatch.setattr(
        Client, "generate", lambda self, body: sizes.append(len(orjson.dumps(body))) or generate(self, body)
    )
    folder = make_media_model("qwen3_5", tmp_path)
    changes = {
        "inference.sglang.arguments": cpu.ARGUMENTS | {"mm_attention_backend": "sdpa"},
        "inference.sglang.max_restarts": 0,
        "model.encoder": "trained",
        # Fewer than the folder's processor allows, and than its least.
        "model.processor_kwargs": {"min_pixels": 64, "max_pixels": 48 * 48},
    }
    spec = media_spec(folder, SETTINGS | LAUNCHED | changes)
    check_model(spec, folder)
    engine, trainer = SglangEngine(spec, folder), TorchTrainer(spec, folder, LocalStore())
    untrained = TorchTrainer(spec, folder, LocalStore())
    recording = Recording(engine)
    talker = Talker(spec, folder, recording)
    try:
        for version in (1, 2):
            credits = credits_of(await talker.mixed_group("qwen3_5", seed=10 * version))
            assert (await trainer.train(credits, 1e-2, WIDE))[MISMATCH] < 1e-4
            await Workers(None, engine, trainer).publish_weights(version)
        assert (await untrained.train(credits, 0.0, WIDE))[MISMATCH] > 0.1

        sizes.clear()
        screenshots = [picture(number, (100, 70), "JPEG") for number in range(10, 16)]
        sequences = [await talker.talk_plainly([[shot] for shot in screenshots], seed, seed) for seed in (0, 1)]
        assert (await trainer.train(credits_of(sequences), 0.0, WIDE))[MISMATCH] < 1e-4
        assert max(sizes[:6]) < 2 * sizes[0]
        assert max(sizes[-6:]) < sizes[0] / 2

        # A server that has dropped an image from its cache is sent it again.
        (server,) = engine._fleet.live
        dropped = picture(99, (8, 8))
        server._sent_images[dropped.name] = True
        sizes.clear()
        await talker.talk([[dropped]])
        assert len(sizes) == 2

        request, _ = recording.calls[-1]
        with pytest.raises(UnreadablePrompt):
            await engine.generate(replace(request, prompt=[*request.prompt, request.media[0].placeholder]))
    finally:
        await engine.close()
