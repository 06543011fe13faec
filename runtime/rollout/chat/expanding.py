"""Puts the tokens of images and audio into a rendered prompt, where the chat template has left a placeholder."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

from runtime.errors import InputError
from runtime.media.marks import Mark, kind_of, split_at_marks
from runtime.media.spans import Expansion, MediaSpan
from runtime.models.chat_template import MEDIA_STAND_IN, Message, shows_media

# What stands for each item that a rollout has been given, by its name.
Expansions = Mapping[str, Expansion]
NO_MEDIA: Expansions = {}


class Expanded(NamedTuple):
    """An item in a prompt, with the characters that stand for it."""

    name: str
    expansion: Expansion
    start: int

    def among(self, token_starts: list[int]) -> MediaSpan:
        """Returns its run of tokens, given where in the prompt each token starts."""
        expansion = self.expansion
        first, after = (bisect_left(token_starts, at) for at in (self.start, self.start + len(expansion.text)))
        return MediaSpan(self.name, first, after, expansion.placeholder_id, expansion.features, expansion.grid)


def expand(text: str, messages: list[Message], media: Expansions) -> tuple[str, list[Expanded]]:
    """Returns the rendering of some messages with each item's placeholder expanded, and where the items then are.

    `ChatTemplate` has put a stand-in after each placeholder. So a text that only quotes a placeholder is left alone.
    """
    done = ""
    rest = text
    found = []
    for name in (piece.name for message in messages for piece in _split(message, media) if isinstance(piece, Mark)):
        expansion = media[name]
        shown, stand_in, rest = rest.partition(MEDIA_STAND_IN + name)
        before, placeholder, after = shown.rpartition(expansion.placeholder)
        if not (stand_in and placeholder):
            raise InputError(
                f"The model's chat template does not write {expansion.placeholder} for the {kind_of(name)} in a "
                "message. Use the template that was published with the model, and leave model.use_chat_template on. "
                "If a tool gave it, set harness.tool_format to 'plain'."
            )
        found.append(Expanded(name, expansion, len(done) + len(before)))
        done += before + expansion.text + after
    return done + rest, found


def blanked(text: str, items: list[Expanded]) -> str:
    """Returns an expanded prompt with a space for each character that stands for an item."""
    for item in items:
        length = len(item.expansion.text)
        text = text[: item.start] + " " * length + text[item.start + length :]
    return text


def pieces_in_prompt(message: Message, media: Expansions) -> list[str]:
    """Returns the pieces of a message as an expanded prompt has them. The template may write more between them."""
    return [piece if isinstance(piece, str) else media[piece.name].text for piece in _split(message, media)]


def without_marks(texts: list[str], media: Expansions) -> list[str]:
    """Returns the pieces of some texts that lie between their media."""
    return [piece for text in texts for piece in split_at_marks(text, media) if isinstance(piece, str)]


def _split(message: Message, media: Expansions) -> list[str | Mark]:
    return split_at_marks(message["content"], media) if media and shows_media(message) else [message["content"]]
