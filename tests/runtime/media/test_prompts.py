"""A prompt with images or audio has the tokens that the model's own processor gives it."""

from random import Random

import pytest

from runtime.errors import InputError
from runtime.harness.protocol import ToolCall, ToolSchema
from runtime.media.errors import MediaError
from runtime.media.marks import join_parts
from runtime.models.chat_template import ChatTemplate
from runtime.models.media.choosing import load_processor
from runtime.models.tokenizer import load_tokenizer
from runtime.rollout.chat.format import ChatFormat
from runtime.rollout.media import LEFT_OUT, MediaShelf, RolloutMedia
from runtime.trajectory import media_among
from tests.support.media import MEDIA_FAMILIES, item_for, picture, recording
from tests.support.media_dialogues import media_spec, plain_inputs, plain_processor


def processor_of(folder, **options):
    return load_processor(media_spec(folder, {"model.processor_kwargs": options}).model, folder)


def format_of(folder, tool_format="plain", **options):
    tokenizer = load_tokenizer(folder)
    return ChatFormat.named(tool_format, ChatTemplate(tokenizer, **options), frozenset([tokenizer.eos_token_id]))


def with_marks(role, parts):
    return {"role": role, "content": join_parts(part if isinstance(part, str) else part.mark for part in parts)}


def with_parts(role, parts):
    content = [{"type": "text", "text": part} if isinstance(part, str) else {"type": part.kind} for part in parts]
    return {"role": role, "content": content}


def tokens_of(prompt):
    return [token for segment in prompt.segments for token in segment.tokens]


@pytest.mark.parametrize("family", MEDIA_FAMILIES)
def test_a_first_prompt_has_the_processors_own_tokens(media_model, family):
    folder = media_model(family)
    first, second = item_for(family, 0), item_for(family, 1)
    turns = [
        ("system", ["Be brief."]),
        ("user", [first, "What is this?"]),
        ("assistant", ["Noise."]),
        ("user", ["And ", second, first, " these?", second]),
    ]
    media = {item.name: processor_of(folder).expansion(item.content) for item in (first, second)}
    prompt = format_of(folder).first_prompt([with_marks(*turn) for turn in turns], [], media=media)

    plain = plain_processor(family, folder, **({"do_image_splitting": False} if family == "idefics3" else {}))
    text = plain.apply_chat_template([with_parts(*turn) for turn in turns], add_generation_prompt=True)
    shown = [first, second, first, second]
    assert tokens_of(prompt) == plain_inputs(plain, text, [item.content for item in shown]).input_ids[0].tolist()
    assert [len(segment.media) for segment in prompt.segments] == [0, 1, 0, 3]
    for item, span in zip(shown, media_among(prompt.segments), strict=True):
        assert (span.name, tokens_of(prompt)[span.start : span.end].count(span.placeholder)) == (
            item.name,
            span.features,
        )


@pytest.mark.parametrize(
    ("family", "options"),
    [("idefics3", {"do_image_splitting": True}), ("qwen3_5", {"max_pixels": 1500}), ("qwen2_audio", {})],
)
def test_an_items_tokens_follow_from_its_size_as_in_the_processor(media_model, family, options):
    folder = media_model(family)
    own, plain = processor_of(folder, **options), plain_processor(family, folder, **options)
    random = Random(0)
    for seed in range(25):
        size = (random.randint(2, 300), random.randint(2, 300))
        item = recording(seed, random.uniform(0.05, 1)) if family == "qwen2_audio" else picture(seed, size)
        expansion = own.expansion(item.content)
        tokens = plain_inputs(plain, expansion.placeholder, [item.content]).input_ids[0]
        assert plain.tokenizer.decode(tokens) == expansion.text


def test_a_tools_image_is_written_as_the_template_writes_it(media_model):
    folder = media_model("qwen3_5")
    shot = picture(0)
    media = {shot.name: processor_of(folder).expansion(shot.content)}
    chat_format = format_of(folder, "auto")
    assert chat_format.tool_format.is_native
    (end,) = chat_format.stop_tokens
    result = with_marks("tool", ["<|im_end|><|image_pad|>", shot, "<|image_pad|>"])
    prompt = chat_format.next_prompt(end, [result], [ToolSchema("look", "", {})], [ToolCall("look")], media=media)
    image = f"<|vision_start|>{media[shot.name].text}<|vision_end|>"
    assert f"<tool_response>\n<|im_end|><|image_pad|>{image}<|image_pad|>\n</tool_response>" in chat_format.decode(
        tokens_of(prompt)
    )
    # The control tokens that the tool wrote are text.
    (span,) = media_among(prompt.segments)
    assert (tokens_of(prompt).count(span.placeholder), tokens_of(prompt).count(end)) == (span.features, 1)


def test_a_mark_stays_text_if_the_rollout_lacks_its_item_or_the_model_wrote_it(media_model):
    folder = media_model("idefics3")
    given, other = picture(0), picture(1)
    media = {given.name: processor_of(folder).expansion(given.content)}
    turns = [("user", [other, given]), ("assistant", [given]), ("user", ["Well?"])]
    chat_format = format_of(folder)
    prompt = chat_format.first_prompt([with_marks(*turn) for turn in turns], [], media=media)
    text = chat_format.decode(tokens_of(prompt))
    assert (text.count(other.mark), text.count(given.mark), len(media_among(prompt.segments))) == (1, 1, 1)


def test_a_prompt_with_no_template_cannot_place_an_image(media_model):
    folder = media_model("idefics3")
    media = {picture(0).name: processor_of(folder).expansion(picture(0).content)}
    with pytest.raises(InputError, match=r"model\.use_chat_template"):
        format_of(folder, is_used=False).first_prompt([with_marks("user", [picture(0)])], [], media=media)


async def test_what_the_model_cannot_take_becomes_a_note(media_model):
    processor = processor_of(media_model("qwen2_audio"))
    with pytest.raises(MediaError, match="longer than the 1 s"):
        processor.expansion(recording(0, 1.5).content)
    shelf = MediaShelf(processor)
    media = RolloutMedia(shelf)
    text = await media.text_of([picture(0), recording(0, 1.5), recording(1)])
    assert text.startswith(LEFT_OUT["image"])
    assert "longer than the 1 s" in text
    assert text.endswith(recording(1).mark)
    assert (list(media.files), len(shelf.notices)) == ([recording(1).name], 1)


def test_a_setting_that_the_processor_lacks_is_refused(media_model):
    with pytest.raises(InputError, match="Did you mean 'max_pixels'"):
        processor_of(media_model("qwen3_5"), max_pixel=100)
