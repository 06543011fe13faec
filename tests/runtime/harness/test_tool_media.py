"""Images and audio that tools and environments give the built-in agent."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from rollhouse.plugins import Reward
from runtime.environments.protocol import Environment, Episode
from runtime.harness.content import MOST_ITEMS, shortened
from runtime.rollout.media import LEFT_OUT
from tests.support.scripted import SAMPLE, assert_tokens_are_exact, call, results, sandboxed_loop
from tests.support.seeing import giving, seeing, square, tone

A, B, C = map(square, range(3))


@pytest.mark.parametrize("protocol", ["direct", "chat", "responses", "messages"])
async def test_a_tool_shows_images_in_one_context(protocol):
    loop = seeing(giving(["Before", A, "after", "more"], [B, A], protocol=protocol))
    sequence = await loop.run(SAMPLE, 0)
    assert results(sequence) == [f"Before{A.mark}after\nmore", B.mark + A.mark]
    assert len(sequence.contexts) == 1
    assert [span.name for span in loop.engine.requests[-1].media] == [A.name, B.name, A.name]
    assert await sequence.fetch_media() == {A.name: A.content, B.name: B.content}
    assert_tokens_are_exact(sequence.contexts, loop.engine)


async def test_an_item_that_the_model_cannot_take_is_a_note():
    given = ["Look:", A, tone()]
    assert results(await giving(given).run(SAMPLE, 0)) == [f"Look:\n{LEFT_OUT['image']}\n{LEFT_OUT['audio']}"]
    assert results(await seeing(giving(given), "audio").run(SAMPLE, 0)) == [f"Look:\n{LEFT_OUT['image']}{tone().mark}"]


async def test_a_broken_image_is_an_error_for_the_model_and_the_rollout_goes_on():
    sequence = await seeing(giving(B.content[:-30])).run(SAMPLE, 0)
    assert results(sequence)[0].startswith("Error: the tool's file is damaged or cut short")
    assert sequence.reward.value == 1


async def test_a_long_result_keeps_every_item_and_a_flood_of_items_is_bounded():
    many = [square(shade) for shade in range(MOST_ITEMS + 3)]
    loop = seeing(giving([A, "x" * 100, B, "y" * 100, C], many, max_tool_output=16))
    cut, flood = results(await loop.run(SAMPLE, 0))
    assert cut == f"{A.mark}xxxxxxxx\n[184 characters cut]\n{B.mark}yyyyyyyy{C.mark}"
    assert flood == "".join(item.mark for item in many[:-3]) + "[3 more files were left out, because the limit is 16.]"


def test_a_text_is_cut_alike_wherever_its_parts_end():
    text = "0123456789abcdefghij"
    for place in range(len(text) + 1):
        parts = shortened([text[:place], A, text[place:]], 9)
        assert A in parts
        assert "".join(part for part in parts if part is not A) == "0123\n[12 characters cut]\nghij"


async def test_an_environment_shows_images_in_its_turns_and_its_grader_gets_them():
    class Game(Environment, Episode):
        first_user_turn = ("The board:", A)

        @asynccontextmanager
        async def episode(self, task):
            yield self

        async def next_user_turn(self, reply):
            return [B] if reply == "move" else None

        async def grade(self, rollout):
            return Reward(float(rollout.media == {A.name: A.content, B.name: B.content}))

    sequence = await replace(seeing(sandboxed_loop("move", "stop")), environment=Game()).run(SAMPLE, 0)
    assert [turn.text for turn in sequence.segments] == [f"12 and 30?\n\nThe board:{A.mark}", "move", B.mark, "stop"]
    assert sequence.reward.value == 1


async def test_view_image_shows_a_file_of_the_sandbox():
    files = {"a.png": A.data_url, "cut.png": B.data_url[:-40], "a.wav": tone().data_url}
    writing = "; ".join(f"echo {url.partition(',')[2]} | base64 -d > {name}" for name, url in files.items())
    views = [call("view_image", path=path) for path in (*files, "absent.png", "/etc/passwd")]
    loop = sandboxed_loop(call("bash", command=writing), "".join(views), "42", tools=["bash", "view_image"])
    sequence = await seeing(loop).run(SAMPLE, 0)
    shown, *errors = results(sequence)[1:]
    assert (shown, sequence.media_names) == (A.mark, [A.name])
    for error, words in zip(errors, ("cut short", "is audio", "No such file", "is not an image"), strict=True):
        assert error.startswith("Error: ")
        assert words in error
