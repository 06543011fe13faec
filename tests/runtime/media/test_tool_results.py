"""A tool's images and audio, in each family's published chat template and with its own processor."""

from dataclasses import replace

import pytest

from runtime.harness.protocol import ToolCall
from runtime.models.chat_template import ChatTemplate
from runtime.models.media.choosing import load_processor
from runtime.models.tokenizer import load_tokenizer
from runtime.rollout.chat.format import ChatFormat
from runtime.rollout.media import MediaShelf
from tests.support.media import MEDIA_FAMILIES, item_for
from tests.support.media_dialogues import media_spec
from tests.support.scripted import SAMPLE, ScriptedEngine, assert_tokens_are_exact, generation
from tests.support.seeing import giving


@pytest.mark.parametrize("protocol", ["direct", "messages"])
@pytest.mark.parametrize("family", MEDIA_FAMILIES)
async def test_the_items_of_several_results_stand_where_their_placeholders_are(media_model, family, protocol):
    folder = media_model(family)
    tokenizer = load_tokenizer(folder)
    chat = ChatFormat.named("auto", ChatTemplate(tokenizer), frozenset({tokenizer.eos_token_id}))
    items = [item_for(family, seed) for seed in range(3)]
    turns = [chat.write_turn("", [ToolCall("give")] * 2), chat.write_turn("", [ToolCall("give")]), "42"]
    loop = replace(
        giving([items[0]], [' "Two"\n', items[1], items[0], " "], ["x" * 9000, items[2]], protocol=protocol),
        engine=ScriptedEngine(*(generation(chat.encode_turn(turn)) for turn in turns)),
        chat_format=chat,
        shelf=MediaShelf(load_processor(media_spec(folder).model, folder)),
    )
    sequence = await loop.run(SAMPLE, 0)
    assert sequence.reward.value == 1, sequence.reward
    (context,) = sequence.contexts
    assert [span.name for span in context.media] == [items[n].name for n in (0, 1, 0, 2)]
    counts = [context.tokens[span.start : span.end].count(span.placeholder) for span in context.media]
    assert counts == [span.features for span in context.media]
    assert context.tokens.count(context.media[0].placeholder) == sum(counts)
    assert_tokens_are_exact([context], loop.engine)
