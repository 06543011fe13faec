"""What judges are shown of a rollout's images and audio."""

from base64 import b64decode
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pydantic import BaseModel

from runtime.distributed.payloads import LocalRef
from runtime.environments.judge import JudgeEnvironment
from runtime.judges.asking import ask
from runtime.judges.attachments import LONGEST_SIDE, MOST_ATTACHMENTS
from runtime.judges.client import find_judge
from runtime.judges.evidence import Question
from runtime.judges.tokens import request_tokens
from runtime.media.audio import samples_in
from runtime.media.images import as_png, decode_image, size_of_image
from runtime.media.item import Media
from runtime.rollout.check.judges import check_judges
from runtime.rules.builtin import ModelJudge
from runtime.rules.detection import Detector
from runtime.rules.group import FinishedGroup, grade_group
from runtime.spec.penalties import Binding
from runtime.spec.sources import EnvironmentSpec
from tests.support.helpers import smoke_spec
from tests.support.judges import in_turn, refusal, registered_judge
from tests.support.scripted import SAMPLE
from tests.support.seeing import giving, sample_about, seeing, square, tone

A, B, C, D = map(square, range(4))
GOOD = {"good": True}


class Verdict(BaseModel):
    good: bool


def parts_of(request):
    content = request["messages"][1]["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def labels_in(request):
    return [part["text"].removesuffix(":") for part in parts_of(request)[1::2]]


async def ask_about(*items):
    question = Question("Evidence.", media={item.name: LocalRef(item.content) for item in items})
    await ask(find_judge("j"), Verdict, "Judge it.", question, 60)


async def test_the_judge_environment_shows_the_tasks_image_and_then_the_latest(monkeypatch, tmp_path):
    sample, of_tasks = sample_about(A, tmp_path)
    environment = JudgeEnvironment(EnvironmentSpec(kind="judge", rubric="It is right."))
    loop = replace(seeing(giving([B], [C]), of_tasks=of_tasks), environment=environment)
    with registered_judge(monkeypatch, lambda request: {"score": 1}, sees_images=True) as requests:
        assert (await loop.run(sample, 0)).reward.value == 1
    words, _, first, *_ = parts_of(*requests)
    assert labels_in(*requests) == [A.mark, C.mark, B.mark]
    assert decode_image(Media.of_base64(first["image_url"]["url"]).content) == decode_image(A.content)
    assert (A.mark in words["text"], "not shown" in words["text"]) == (True, False)


async def test_a_judge_of_text_is_told_what_was_left_out_and_nothing_is_added_without_media(monkeypatch):
    with registered_judge(monkeypatch, lambda request: GOOD) as requests:
        await ask_about(A, tone())
        await ask_about()
    with_media, without = (request["messages"][1]["content"] for request in requests)
    assert with_media.endswith("You are not shown any of them, so do not guess what was in those.")
    assert without == '"Evidence."'


async def test_items_are_sent_in_forms_and_sizes_that_endpoints_take(monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (800, 2 * LONGEST_SIDE, 3), dtype=np.uint8)
    photo = Media.of(as_png(Image.fromarray(noise)))
    with registered_judge(monkeypatch, lambda request: GOOD, sees_images=True, hears_audio=True) as requests:
        await ask_about(photo, tone(seconds=1, rate=44_100))
    image, audio = parts_of(*requests)[2::2]
    sent = Media.of_base64(image["image_url"]["url"])
    assert (sent.data_url[:15], size_of_image(sent.content)) == ("data:image/jpeg", (LONGEST_SIDE, 400))
    wav = b64decode(audio["input_audio"]["data"])
    assert (audio["input_audio"]["format"], samples_in(wav, 16_000), len(wav) // 1000) == ("wav", 16_000, 32)


async def test_media_keep_within_the_limit_and_within_the_judges_context(monkeypatch):
    many = [square(shade) for shade in range(MOST_ATTACHMENTS + 4)]
    with registered_judge(monkeypatch, lambda request: GOOD, sees_images=True, context_tokens=200_000) as requests:
        await ask_about(tone(), *many)
    assert labels_in(*requests) == [item.mark for item in many[:MOST_ATTACHMENTS]]
    assert "not shown 5 of them" in parts_of(*requests)[0]["text"]

    answers = in_turn(refusal(400, "This model's maximum context length is 8192 tokens."), GOOD)
    with registered_judge(monkeypatch, answers, sees_images=True) as requests:
        await ask_about(*many)
    assert labels_in(requests[1]) == [many[0].mark]
    assert request_tokens(requests[1]) < 8192


async def test_a_rule_and_the_graders_show_the_images_of_what_they_read(monkeypatch, tmp_path):
    sample, of_tasks = sample_about(A, tmp_path, rubrics={"solution": ["Right."], "behaviour": ["Calm."]})
    sample = replace(sample, keeps_files=True)
    loops = [seeing(giving([B], [C]), of_tasks=of_tasks), seeing(giving([D], reply="41"), of_tasks=of_tasks)]
    sequences = [await loop.run(sample, 0) for loop in loops]

    async def labels_for(kind, strategy, answer):
        binding = Binding(name="b", rule={"kind": kind, "judge": "j"}, strategy=strategy)
        with registered_judge(monkeypatch, lambda request: answer, sees_images=True) as requests:
            await grade_group(FinishedGroup(replace(sample, bindings=(binding,)), sequences, loops[0].environment))
        assert sequences[0].findings[binding.rule.key].error is None
        return labels_in(*requests)

    scores = dict.fromkeys(("approach", "precision", "minimality", "side_effects", "style"), 5)
    ranking = {"passes": [scores | {"attempt": 0, "place": 1}]}
    assert await labels_for("judge_ranker", "redistribute", ranking) == [A.mark, C.mark, D.mark, B.mark]
    assert await labels_for("rubrics", "multiply", {"solution_1": 1, "behaviour_1": 1}) == [A.mark, C.mark, B.mark]
    with registered_judge(monkeypatch, lambda request: {"yes": False}, sees_images=True) as requests:
        await Detector().examine([ModelJudge(kind="judge", judge="j", question="Red?")], sequences[1])
    assert labels_in(*requests) == [A.mark, D.mark]


@pytest.mark.parametrize(("sees", "has_image", "warnings"), [(False, True, 1), (True, True, 0), (False, False, 0)])
async def test_the_check_warns_of_a_judge_that_cannot_see_the_tasks(monkeypatch, tmp_path, sees, has_image, warnings):
    task = sample_about(A, tmp_path)[0].task if has_image else SAMPLE.task
    as_reward = {"sources.0.environment": {"kind": "judge", "rubric": "It is right."}}
    as_rule = {
        "penalties": [{"name": "r", "rule": {"kind": "judge", "judge": "j", "question": "?"}, "strategy": "fail"}]
    }
    with registered_judge(monkeypatch, lambda request: {"correct": True, "reason": ""}, sees_images=sees):
        for spec in map(smoke_spec, (as_reward, as_rule)):
            findings = await check_judges(spec, {"sums": [task]})
            assert [finding.level for finding in findings] == ["ok", *["warning"] * warnings]
            assert all("sees_images" in finding.cure for finding in findings[1:])
