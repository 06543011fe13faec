"""Estimates how many tokens a judge will count. We do not have its tokenizer, so each estimate errs on one side."""

import json
import re
import string
from collections.abc import Iterator
from math import ceil
from typing import Any

Json = dict[str, Any]

# About what Anthropic and OpenAI count for a screenshot at most, since they scale larger ones down.
IMAGE_TOKENS = 1600
# Of a WAV at 16 kHz in base64. That makes 43 tokens a second, and hosted models count up to 32.
AUDIO_CHARACTERS_IN_A_TOKEN = 1000
# The cost of the marks that a chat template puts round a message.
MESSAGE_TOKENS = 8
MOST_CHARACTERS_IN_A_TOKEN = 3
PROSE_BYTES = (string.ascii_lowercase + " ").encode()
# Tokenizers split text at least into words. Scripts with no spaces merge only a few characters.
WORD = re.compile(r"[A-Za-z0-9]{1,16}|[^\W\x00-\x7f]{1,6}")


def quote(value: Any) -> str:
    """Writes a value as JSON. Other scripts than Latin stay as they are, since escapes would cost many tokens."""
    return json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace").decode()


def most_tokens(text: str) -> int:
    """Returns a high estimate of a text's tokens.

    Lower-case letters and spaces count as a third of a token. Digits, capitals and punctuation merge poorly, so each
    counts as a whole one. Each byte of any other character counts as two thirds.
    """
    encoded = text.encode(errors="replace")
    ascii_bytes = len(text.encode("ascii", errors="ignore"))
    prose_bytes = len(encoded) - len(encoded.translate(None, PROSE_BYTES))
    other_bytes = len(encoded) - ascii_bytes
    return ascii_bytes - prose_bytes + ceil((prose_bytes + 2 * other_bytes) / MOST_CHARACTERS_IN_A_TOKEN)


def message_tokens(message: Json) -> int:
    """Returns a high estimate of a chat message's tokens, with its images, audio, calls and reasoning."""
    other_fields = {name: value for name, value in message.items() if name not in ("role", "content")}
    images = sum(part.get("type") == "image_url" for part in _parts(message))
    audio = sum(len(part["input_audio"]["data"]) for part in _parts(message) if part.get("type") == "input_audio")
    media = images * IMAGE_TOKENS + ceil(audio / AUDIO_CHARACTERS_IN_A_TOKEN)
    text = sum(map(most_tokens, _texts(message)))
    return MESSAGE_TOKENS + text + media + most_tokens(quote(other_fields))


def request_tokens(request: Json) -> int:
    """Returns a high estimate of all that a request makes the judge read, with its tools and its schema."""
    other_fields = {name: value for name, value in request.items() if name != "messages"}
    return sum(map(message_tokens, request["messages"])) + most_tokens(quote(other_fields))


def least_tokens(messages: list[Json]) -> int:
    """Returns a count so low that an endpoint which reports fewer tokens cannot have read all of the messages.

    It goes by words as well as by length, because a long run of one character may rightly be a few tokens.
    """
    text = "\n".join(text for message in messages for text in _texts(message))
    return int(min(0.8 * len(WORD.findall(text)), len(text) / 5))


def _parts(message: Json) -> list[Json]:
    content = message.get("content")
    if isinstance(content, list):
        return [part for part in content if isinstance(part, dict)]
    return [{"type": "text", "text": content or ""}]


def _texts(message: Json) -> Iterator[str]:
    return (str(part.get("text", "")) for part in _parts(message))
