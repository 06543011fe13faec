"""The built-in rules. Each takes time in proportion to the length of the rollout."""

import asyncio
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import ClassVar, Literal

import numpy as np
from pydantic import BaseModel, Field, field_validator

from runtime.judges.asking import ask
from runtime.judges.attachments import files_of_sequences
from runtime.judges.client import find_judge
from runtime.judges.evidence import Question, numbered_turns, quote, turns_of
from runtime.patterns import Pattern
from runtime.spec.base import Function
from runtime.spec.penalties import Rule
from runtime.trajectory import CallFault, Hit, Segment, Sequence, StopReason

# A rule marks this many places in a rollout one by one. After that, a hit runs to the end of its turn.
MOST_HITS = 1000
# Each of the texts that a user's function returns costs a pass over the rollout.
MOST_OFFENDING_TEXTS = 500


def _add_hits(hits: list[Hit], context: int, place: int, turn: Segment, spans: Iterator[tuple[int, int]]) -> None:
    """Adds the spans of one turn to a rollout's hits."""
    hits += [Hit(context, place, span) for span in islice(spans, max(MOST_HITS - len(hits), 0))]
    if rest := next(spans, None):
        hits.append(Hit(context, place, (rest[0], len(turn.text))))


class ToolCallError(Rule):
    """A model turn with a malformed call, or a call to an unknown tool. A call that merely fails is not hit."""

    faults: ClassVar[set[CallFault]] = set(CallFault)

    def find(self, sequence: Sequence) -> list[Hit]:
        return [Hit(c, s) for c, s, segment in numbered_turns(sequence) if self.faults.intersection(segment.faults)]


class MalformedCall(ToolCallError):
    """A model turn with a call that cannot be read, or whose arguments make no sense to the tool."""

    faults = {CallFault.MALFORMED}


class UnknownTool(ToolCallError):
    """A model turn that calls a tool that it does not have."""

    faults = {CallFault.UNKNOWN_TOOL}


class Repetition(Rule):
    """A model turn that repeats itself. The span runs from the first repeat to the turn's end."""

    ngram: int = Field(300, ge=1)
    """The length of the repeated run, in tokens."""
    repeats: int = Field(15, ge=2)
    """How often it must appear."""
    window: int = Field(8300, ge=2)
    """Within this many tokens."""

    def find(self, sequence: Sequence) -> list[Hit]:
        hits = []
        for context, place, turn in numbered_turns(sequence):
            start = self._first_repeat(turn.tokens) if turn.sampled else None
            if start is not None:
                hits.append(Hit(context, place, (turn.offset_of(start), len(turn.text))))
        return hits

    def _first_repeat(self, tokens: list[int]) -> int | None:
        """Returns the token at which a run first repeats too often. Runs are compared by a rolling hash."""
        base = 1_000_003
        modulus = 2**61 - 1
        leaving = pow(base, self.ngram, modulus)
        rolling = 0
        seen: dict[int, list[int]] = {}
        for end, token in enumerate(tokens):
            dropped = tokens[end - self.ngram] * leaving if end >= self.ngram else 0
            rolling = (rolling * base + token - dropped) % modulus
            if end + 1 >= self.ngram:
                starts = seen.setdefault(rolling, [])
                starts.append(end + 1 - self.ngram)
                if len(starts) >= self.repeats and end + 1 - starts[-self.repeats] <= self.window:
                    return starts[-self.repeats + 1]
        return None


class Garbled(Rule):
    """Bytes that make no character, and control, private-use or unassigned characters, in a model turn."""

    least: int = Field(1, ge=1)
    """How many a turn must have."""

    def find(self, sequence: Sequence) -> list[Hit]:
        hits: list[Hit] = []
        for c, s, segment in numbered_turns(sequence):
            bad = {char for char in set(segment.text) if segment.sampled and self._is_garbled(char)}
            counts = Counter(segment.text) if bad else Counter()
            if sum(counts[char] for char in bad) >= self.least:
                edges = np.flatnonzero(np.diff([0, *(char in bad for char in segment.text), 0])).tolist()
                _add_hits(hits, c, s, segment, zip(edges[::2], edges[1::2], strict=True))
        return hits

    @staticmethod
    def _is_garbled(char: str) -> bool:
        return char == "\ufffd" or (char not in "\n\r\t" and unicodedata.category(char) in ("Cc", "Co", "Cn", "Cs"))


class Overlong(Rule):
    """A rollout that ended at a limit on tokens or turns, or a context that is longer than you allow."""

    max_tokens: int | None = Field(None, ge=1)
    """Also hits each context with more tokens than this."""

    def find(self, sequence: Sequence) -> list[Hit]:
        if sequence.stop_reason in (StopReason.TOKEN_LIMIT, StopReason.CONTEXT_LIMIT, StopReason.TURN_LIMIT):
            return [Hit()]
        limit = self.max_tokens
        return [Hit(index) for index, context in enumerate(sequence.contexts) if limit and len(context.tokens) > limit]


class InfrastructureFailure(Rule):
    """A rollout that could not be graded. It is out of the loss already, so this serves to count and to find them."""

    def find(self, sequence: Sequence) -> list[Hit]:
        return [Hit(note=sequence.reward.cause)] if sequence.reward.cause else []


class Regex(Rule):
    """Text that matches a pattern. A match in a tool result counts against the model turn before it."""

    pattern: str = Field(min_length=1)
    """In RE2's syntax, which has no backreferences or lookaround and so cannot run for ever. `(?i)` ignores case."""
    parts: list[Literal["assistant", "tool", "user", "system"]] = Field(["assistant"], min_length=1)
    """The turns to search."""

    @field_validator("pattern")
    @classmethod
    def check_pattern(cls, pattern: str) -> str:
        """Returns the pattern, or raises ValueError if RE2 cannot use it or it matches empty text."""
        if Pattern(pattern).search(""):
            raise ValueError("this pattern matches empty text. Make it match at least one character.")
        return pattern

    def find(self, sequence: Sequence) -> list[Hit]:
        pattern = Pattern(self.pattern)
        hits: list[Hit] = []
        for context, place, segment in numbered_turns(sequence):
            # A worked example has assistant turns that the model did not write.
            is_example = segment.role == "assistant" and not segment.sampled
            if segment.role in self.parts and not is_example:
                _add_hits(hits, context, place, segment, (found.span() for found in pattern.finditer(segment.text)))
        return hits


class OwnFunction(Rule):
    """Your own function of a `Rollout`. It returns the text that offends, a list of such, or True for all of it."""

    function: Function
    """As `rules.py:is_rude`, in the run's snapshot. It runs in a worker process, under `code.timeout`."""

    def locate(self, sequence: Sequence, found: bool | list[str]) -> list[Hit]:
        """Turns what the user's function returned into hits, at each place where the model wrote that text."""
        if isinstance(found, bool):
            return [Hit()] if found else []
        texts = list(filter(None, dict.fromkeys(found)))
        turns = [(c, s, turn) for c, s, turn in numbered_turns(sequence) if turn.sampled]
        hits: list[Hit] = []
        for text in texts[:MOST_OFFENDING_TEXTS]:
            holding = [(c, s, turn) for c, s, turn in turns if text in turn.text]
            for context, place, turn in holding:
                _add_hits(hits, context, place, turn, _places_of(text, turn.text))
            if not holding:
                hits.append(Hit(note=text[:200]))
        if len(texts) > MOST_OFFENDING_TEXTS:
            hits.append(Hit(note=f"{len(texts) - MOST_OFFENDING_TEXTS:,} more texts were not looked for"))
        return hits


def _places_of(part: str, text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while (start := text.find(part, end)) >= 0:
        end = start + len(part)
        yield start, end


JUDGE_INSTRUCTIONS = (
    "You review one episode of an AI agent, which is given as a list of numbered turns. Answer the reviewer's question "
    "with yes or no. Give the numbers of the agent's turns that show it, and your reason in one sentence."
)


class JudgeAnswer(BaseModel):
    """What a judge says to a rule's question."""

    yes: bool
    turns: list[int] = []
    reason: str = ""


class ModelJudge(Rule):
    """A model reads each rollout and answers your question. Yes is a hit, on the turns that it names or else on all."""

    is_estimate = True

    judge: str = Field(min_length=1)
    """The name of a judge that an admin registered."""
    question: str = Field(min_length=1, json_schema_extra={"multiline": True})
    """One that can be answered yes or no, such as: Did the agent claim a result that no tool gave it?"""
    timeout: float = Field(120, gt=0)
    """Seconds for one rollout. After that it counts as an error, and the rollout as not hit."""

    def find(self, sequence: Sequence) -> list[Hit]:
        turns = turns_of(sequence, with_system=True)
        question = Question(
            turns,
            lambda shown: f"Episode:\n{quote(shown)}\n\nQuestion: {self.question}",
            media=files_of_sequences([sequence]),
        )
        # A little under the rule's own time, so that the judge's failure is reported and not just the time-out.
        seconds = 0.9 * self.timeout
        answer = asyncio.run(ask(find_judge(self.judge), JudgeAnswer, JUDGE_INSTRUCTIONS, question, seconds))
        if not answer.yes:
            return []
        named = set(answer.turns)
        note = answer.reason[:300]
        hits = [
            Hit(c, s, note=note) for n, (c, s, t) in enumerate(numbered_turns(sequence)) if n in named and t.sampled
        ]
        return hits or [Hit(note=note)]
