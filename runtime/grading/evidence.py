"""Rollouts as a judge reads them. They travel as JSON, so that no text in them can pose as the question."""

import json
from collections.abc import Iterator
from typing import Any

from runtime.trajectory import Segment, Sequence

MOST_CHARACTERS = 60_000


def cut(text: str, limit: int) -> str:
    half = limit // 2
    return text if len(text) <= limit else f"{text[:half]}\n[{len(text) - 2 * half} characters cut]\n{text[-half:]}"


def quote(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()


def numbered_turns(sequence: Sequence) -> Iterator[tuple[int, int, Segment]]:
    """In the order in which `transcript` numbers them, each with its Context and its place in that."""
    for c, context in enumerate(sequence.contexts):
        yield from ((c, s, segment) for s, segment in enumerate(context.segments))


def transcript(sequence: Sequence, limit: int = MOST_CHARACTERS) -> list[dict[str, Any]]:
    """Every turn but the system's. The longest are cut until all fit."""
    turns = [(n, segment) for n, (_, _, segment) in enumerate(numbered_turns(sequence)) if segment.role != "system"]
    each = limit
    while each > 200 and sum(min(len(segment.text), each) for _, segment in turns) > limit:
        each //= 2
    return [{"turn": n, "from": "agent" if s.sampled else s.role, "text": cut(s.text, each)} for n, s in turns]
