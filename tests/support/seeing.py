"""Lets the scripted engine's rollouts take images or audio, with no model and no torch."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from PIL import Image

from runtime.demo.tiny_moe import make_tokenizer
from runtime.harness.protocol import Tool, ToolSchema
from runtime.media.audio import as_wav
from runtime.media.images import as_png
from runtime.media.item import Media
from runtime.media.spans import Expansion
from runtime.media.store import TaskMedia
from runtime.rollout.chat.format import ChatFormat
from runtime.rollout.media import MediaShelf
from runtime.tasks.task import Task
from tests.support.scripted import END, SAMPLE, TEMPLATE, call, sandboxed_loop

PLACEHOLDER = "<|item|>"
FEATURES = 4
PARTS = (
    "{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ part.text if part.type == 'text' else '<|item|>' }}{% endfor %}{% endif %}"
)


def square(shade):
    return Media.of(as_png(Image.new("RGB", (8, 8), (shade, 0, 0))))


def tone(step=0.1, seconds=0.1, rate=16_000):
    return Media.of(as_wav(np.sin(step * np.arange(round(seconds * rate))) / 2, rate))


@cache
def _tokenizer():
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(["ab"])
    tokenizer.add_tokens([PLACEHOLDER], special_tokens=True)
    tokenizer.chat_template = TEMPLATE.replace("{{ m.content.split('</think>')[-1] }}", PARTS)
    return tokenizer


@dataclass
class _Expander:
    kind: str

    def expansion(self, content):
        return Expansion(PLACEHOLDER, _tokenizer().convert_tokens_to_ids(PLACEHOLDER), PLACEHOLDER * FEATURES)


class Giver(Tool):
    """Gives its results in turn. Bytes are made into an item when their turn comes."""

    schema = ToolSchema.of("give", "Gives.", {"type": "object", "properties": {}})

    def __init__(self, *given):
        self.given = list(given)

    async def call(self, arguments):
        result = self.given.pop(0)
        return [Media.of(result)] if isinstance(result, bytes) else result


def giving(*given, reply="42", **harness):
    loop = sandboxed_loop(*[call("give")] * len(given), reply, max_turns=9, **harness)
    return replace(loop, tools=[Giver(*given)])


def seeing_format(tool_format):
    return ChatFormat(_tokenizer(), frozenset({END}), tool_format)


def shelf_for(kind, of_tasks=None):
    return MediaShelf(_Expander(kind), of_tasks=of_tasks)


def seeing(loop, kind="image", of_tasks=None):
    """Returns the loop with a model that takes this kind of media."""
    return replace(loop, chat_format=seeing_format(loop.chat_format.tool_format), shelf=shelf_for(kind, of_tasks))


def sample_about(item, folder, **columns):
    """Returns a sample whose task shows an item, and the store that has it."""
    of_tasks = TaskMedia.of(str(folder))
    of_tasks.keep(item)
    task = Task("t", [{"role": "user", "content": f"{item.mark}What is it?"}], "42", extra=columns, media=[item.name])
    return replace(SAMPLE, task=task), of_tasks
