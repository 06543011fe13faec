"""Rollouts as a judge reads them. They travel as JSON, so that no text in them can pose as the question."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from runtime.judges.attachments import Attachment, Files, attach, explain_marks, text_part, within
from runtime.judges.fitting import Turns, cut, fit
from runtime.judges.tokens import MOST_CHARACTERS_IN_A_TOKEN, Json, message_tokens, most_tokens, quote
from runtime.media.marks import Kind
from runtime.trajectory import Segment, Sequence

__all__ = ["MOST_CHARACTERS", "Question", "cut", "numbered_turns", "quote", "show_turn", "transcript", "turns_of"]

MOST_CHARACTERS = 60_000


@dataclass(frozen=True)
class Question:
    """What a judge is asked. Only its evidence is shortened when it does not fit the judge's context."""

    # JSON values, among which there may be `Turns`.
    evidence: Any
    # Puts the evidence, once that is shortened, into the text that the judge reads.
    write: Callable[[Any], str] = quote
    # Parts of a chat message that follow the text, such as images.
    attachments: list[Json] = field(default_factory=list)
    # The images and audio whose marks are in the evidence, and those of them that are ready to be sent.
    media: Files = field(default_factory=dict)
    ready_media: list[Attachment] = field(default_factory=list)

    async def with_media_ready(self, kinds: Collection[Kind]) -> Self:
        """Returns the question for a judge that takes these kinds of media."""
        return replace(self, ready_media=await attach(self.media, kinds))

    def as_message(self, room: int) -> Json:
        """Returns the question as a user's message, with as much evidence as `room` tokens allow."""
        if self.media:
            return self._with_media_attached(room // 2).as_message(room)
        shown = fit(self.evidence, room)
        text = self.write(shown)
        if message_tokens(self._message(text)) > room:
            wording = max(most_tokens(text) - most_tokens(quote(shown)), 0)
            # One token more, since the estimates of the parts are each rounded.
            frame = message_tokens(self._message("")) + 1
            text = self.write(fit(self.evidence, room - wording - frame))
        return self._message(text)

    def _with_media_attached(self, room: int) -> "Question":
        """Returns the question with the media that `room` tokens can hold, and with words on those left out."""
        kept = within(self.ready_media, room)
        explanation = explain_marks(len(kept), len(self.media))
        parts = [part for attachment in kept for part in attachment]
        return Question(self.evidence, lambda shown: f"{self.write(shown)}\n\n{explanation}", parts + self.attachments)

    def _message(self, text: str) -> Json:
        content = [text_part(text), *self.attachments] if self.attachments else text
        return {"role": "user", "content": content}


def numbered_turns(sequence: Sequence) -> Iterator[tuple[int, int, Segment]]:
    """Yields the turns in the order in which a judge sees them numbered, each after its Context and its place there."""
    for c, context in enumerate(sequence.contexts):
        yield from ((c, s, segment) for s, segment in enumerate(context.segments))


def show_turn(segment: Segment) -> Json:
    """Returns a turn as evidence. What the model said is its `text`, apart from its `reasoning` and its `calls`."""
    if not segment.sampled:
        return {"from": segment.role, "text": segment.text}
    parts = segment.split()
    turn: Json = {"from": "agent"}
    if parts.reasoning:
        turn["reasoning"] = parts.reasoning
    turn["text"] = parts.reply or ""
    if segment.calls:
        turn["calls"] = [{"name": call.name, "arguments": call.arguments} for call in segment.calls]
    if segment.faults:
        turn["faulty_calls"] = len(segment.faults)
    return turn


def turns_of(sequence: Sequence, important: Collection[int] = (), with_system: bool = False) -> Turns:
    """Returns a rollout's numbered turns. Those whose numbers are `important` are the last to be left out."""
    turns = [
        {"turn": number} | show_turn(segment)
        for number, segment in enumerate(sequence.segments)
        if with_system or segment.role != "system"
    ]
    places = {turn["turn"]: place for place, turn in enumerate(turns)}
    return Turns(turns, [places[number] for number in important if number in places])


def transcript(sequence: Sequence, limit: int = MOST_CHARACTERS) -> list[Json]:
    """Returns a rollout's numbered turns, shortened to at most `limit` characters of JSON."""
    return turns_of(sequence).fit(limit // MOST_CHARACTERS_IN_A_TOKEN)
