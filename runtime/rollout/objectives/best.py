"""Turns a run's best rollouts into dialogues to imitate, or to take prefixes from."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from runtime.media.item import Media
from runtime.media.marks import Mark, kind_of, split_at_marks
from runtime.models.chat_template import shows_media
from runtime.trajectory import Context, Segment, Sequence, StopReason


def demonstrations(
    sequences: Iterable[Sequence], least_reward: float, read: Callable[[str], Media] | None = None
) -> Iterator[dict[str, Any]]:
    """Yields a row for each Context of a rollout that answered, with no faulty call, hit or flag, but for copies.

    `read` gives an image or a recording by its name. A message then holds it as a data URL, and else as its mark.
    """
    seen = set[int]()
    for sequence in sequences:
        if not is_exemplary(sequence) or (sequence.reward.value or 0) < least_reward:
            continue
        for context in sequence.contexts:
            key = hash((*context.tokens, *(span.name for span in context.media)))
            if context.cause != "truncation" and key not in seen and (messages := _dialogue(context)):
                seen.add(key)
                shown = {span.name for span in context.media}
                yield {"messages": [_with_files(turn, shown, read) for turn in messages] if read else messages}


def _with_files(message: dict[str, str], shown: set[str], read: Callable[[str], Media]) -> dict[str, Any]:
    """Returns a message that has marks as a list of parts, which a dataset can hold."""
    pieces = split_at_marks(message["content"], shown if shows_media(message) else ())
    if not any(isinstance(piece, Mark) for piece in pieces):
        return message
    parts = [
        {"type": "text", "text": piece}
        if isinstance(piece, str)
        else {"type": kind_of(piece.name), "url": read(piece.name).data_url}
        for piece in pieces
    ]
    return message | {"content": parts}


def is_exemplary(sequence: Sequence) -> bool:
    """Says whether a rollout answered and was graded, with no faulty call, hit or flag."""
    if sequence.reward.value is None or sequence.stop_reason is not StopReason.ANSWERED:
        return False
    has_findings = any(found.hits or found.flags for found in sequence.findings.values())
    return not has_findings and not any(segment.faults for segment in sequence.segments)


def _dialogue(context: Context) -> list[dict[str, str]]:
    """Returns a Context's messages from the user's last prompt on, or none if it has no such prompt."""
    # The turns before the first sampled one are a harness's example, or a cut history.
    first = next(n for n, segment in enumerate(context.segments) if segment.sampled)
    prompts = [segment for segment in context.segments[:first] if segment.role == "user"]
    if not prompts:
        return []
    turns = [_message(segment) for segment in context.segments[first:]]
    # An assistant's Segment just before the first sampled one is a prefill, which that turn continues.
    before = context.segments[first - 1]
    if before.role == "assistant":
        turns[0]["content"] = before.text + turns[0]["content"]
    return [_message(prompts[-1]), *turns]


def _message(segment: Segment) -> dict[str, str]:
    # The plain format has already made a user's turn of its results.
    role = "user" if segment.role == "tool" and segment.text.startswith("Result: ") else segment.role
    return {"role": role, "content": segment.text}
