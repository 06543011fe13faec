"""What the model is shown of an OpenEnv server's observations. The ecosystem tests run real servers."""

import pytest

from runtime.environments.openenv.actions import ActionFormat
from runtime.environments.openenv.episode import OpenEnvEpisode
from runtime.environments.openenv.options import OpenEnvOptions
from runtime.environments.openenv.wire import StepResult
from runtime.errors import ToolError
from tests.support.seeing import square

A, B = square(1), square(2)
IN_BASE64 = A.data_url.partition(",")[2]
MOVES = ActionFormat({"properties": {"column": {"type": "integer"}}})


class Session:
    def __init__(self, observations):
        self.observations = list(observations)

    async def step(self, action):
        return StepResult(observation=self.observations.pop(0), reward=1, done=False)


async def begun(first, *later, actions=MOVES, tools=(), **options):
    start = StepResult(observation=first, reward=None, done=False)
    episode = OpenEnvEpisode(Session(later), start, actions, tools, OpenEnvOptions(url="http://a.invalid", **options))
    await episode.begin()
    return episode


async def test_an_observation_of_text_is_one_text():
    episode = await begun({"board": [1], "turn": "yours", "metadata": {"a": 1}}, {"say": "Good."}, {"say": ""})
    assert episode.first_user_turn == f"board: [1]\nturn: yours\n\n{MOVES.instruction}"
    assert [await episode.next_user_turn("1") for _ in range(2)] == ["Good.", "(The observation is empty.)"]
    assert (await begun({})).first_user_turn == MOVES.instruction


async def test_the_fields_that_are_files_are_shown_as_media():
    last = {"score": 3, "screen": IN_BASE64, "map": B.data_url}
    episode = await begun({"screen": IN_BASE64}, {"screen": IN_BASE64[:-40]}, last)
    assert episode.first_user_turn == [A, f"\n{MOVES.instruction}"]
    assert "cut short" in (await episode.next_user_turn("1"))[0]
    assert await episode.next_user_turn("1") == ["score: 3", "screen:", A, "map:", B]
    assert (await episode.grade(None)).details.endswith("score: 3\nscreen:\n[file]\nmap:\n[file]")


async def test_a_tools_result_may_have_an_image():
    results = [
        {"content": [{"type": "image", "data": IN_BASE64, "mimeType": "image/png"}]},
        {"content": [{"type": "text", "text": "No."}], "is_error": True},
    ]
    schema = {"name": "look", "description": "", "parameters": {}}
    actions = ActionFormat({"title": "CallToolAction"})
    (tool,) = (await begun({}, *({"result": one} for one in results), actions=actions, tools=[schema])).tools
    assert await tool.call({}) == [A]
    with pytest.raises(ToolError, match="No"):
        await tool.call({})
