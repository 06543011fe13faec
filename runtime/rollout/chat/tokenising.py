"""Turns rendered text into Segments, and sampled tokens back into text."""

import json
from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import takewhile
from typing import Any

from tokenizers.decoders import DecodeStream

from runtime.harness.protocol import Message
from runtime.rollout.chat.expanding import (
    NO_MEDIA,
    Expanded,
    Expansions,
    blanked,
    expand,
    pieces_in_prompt,
    without_marks,
)
from runtime.trajectory import Segment

# A stream holds tokens back while they end in broken bytes, and decodes all of them again for each new one.
MOST_WAITING_TOKENS = 24
LONGEST_CHARACTER = 4


class Tokeniser:
    """Wraps a tokenizer with what rollouts need of it."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def segments(
        self, text: str, messages: list[Message], results: list[str], prefill: str = "", media: Expansions = NO_MEDIA
    ) -> list[Segment]:
        """Tokenises a rendered text in one piece, then cuts it where each message ends. A prefill is a last Segment."""
        text, items = expand(text, messages, media)
        tokens, starts = self._tokenise(text + prefill, without_marks(results, media) if items else results, items)
        cuts = [0]
        searched = 0
        for message in messages[:-1]:
            for piece in map(str.strip, pieces_in_prompt(message, media)):
                if (found := text.find(piece, searched)) >= 0:
                    searched = found + len(piece)
            cuts.append(bisect_left(starts, searched))
        if prefill:
            messages = [*messages, {"role": "assistant", "content": prefill}]
            cuts.append(bisect_left(starts, len(text)))
        cuts.append(len(tokens))
        segments = [
            Segment(message["role"], message["content"], tokens[start:end])
            for message, start, end in zip(messages, cuts, cuts[1:], strict=False)
        ]
        for span in (item.among(starts) for item in items):
            place = bisect_right(cuts, span.start) - 1
            segments[place].media.append(span.moved(-cuts[place]))
        return segments

    def token_ends(self, tokens: list[int], text: str) -> list[int]:
        """Returns where each token ends in `text`, which is what they decode to."""
        backend = self._tokenizer.backend_tokenizer
        stream = DecodeStream(skip_special_tokens=False)
        ends = []
        end = 0
        waiting: list[int] = []
        for token in tokens:
            piece = stream.step(backend, token)
            end += len(piece or "")
            waiting = [] if piece else [*waiting, token]
            if len(waiting) > MOST_WAITING_TOKENS:
                # The last few may yet become a character, so a new stream starts with them.
                whole = backend.decode(waiting, skip_special_tokens=False)
                waiting = waiting[-LONGEST_CHARACTER:]
                end += len(whole) - len(backend.decode(waiting, skip_special_tokens=False))
                stream = DecodeStream(skip_special_tokens=False)
                end += sum(len(stream.step(backend, last) or "") for last in waiting)
            ends.append(min(end, len(text)))
        return [*ends[:-1], len(text)]

    def without_control_tokens(self, text: str, tokens: list[int]) -> str:
        """Removes from a text those of `tokens` that are special tokens."""
        for token in sorted(self._control_tokens.keys() & tokens):
            text = text.replace(self._control_tokens[token], "")
        return text

    @cached_property
    def start_tokens(self) -> list[int]:
        """The tokens that the tokenizer puts before any text, such as BOS."""
        first = self._tokenizer.encode("a", add_special_tokens=False)[0]
        return list(takewhile(lambda token: token != first, self._tokenizer.encode("a")))

    @cached_property
    def _control_tokens(self) -> dict[int, str]:
        return {token: added.content for token, added in self._tokenizer.added_tokens_decoder.items() if added.special}

    def _tokenise(self, text: str, results: list[str], items: list[Expanded]) -> tuple[list[int], list[int]]:
        """Returns tokens and their offsets. A control token in a result stays text, or a file could forge a turn."""
        encoding = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        tokens = encoding["input_ids"]
        starts = [start for start, _ in encoding["offset_mapping"]]
        # A result that quotes a placeholder must not be taken for the tokens of an item.
        text = blanked(text, items)
        searched = len(text)
        for result in reversed(results):
            # Llama's and gpt-oss's templates write a result as a JSON string.
            forms = result.strip(), json.dumps(result.strip(), ensure_ascii=False)[1:-1]
            found, shown = max((text.rfind(form, 0, searched), form) for form in forms)
            if found < 0:
                continue
            searched = found
            for place in reversed(range(bisect_left(starts, found), bisect_left(starts, found + len(shown)))):
                if name := self._control_tokens.get(tokens[place]):
                    halves = self._tokenizer([name[:1], name[1:]], add_special_tokens=False)["input_ids"]
                    spelt = [*halves[0], *halves[1]]
                    tokens[place : place + 1] = spelt
                    starts[place : place + 1] = [starts[place]] * len(spelt)
        return tokens, starts
