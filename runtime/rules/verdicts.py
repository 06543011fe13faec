"""Writes a reviewed rollout as a dialogue that teaches a model to be the hack audit's judge."""

from collections.abc import Iterator

from runtime.judges.asking import system_prompt
from runtime.judges.conversation import Conversation
from runtime.judges.errors import ContextOverflow
from runtime.judges.evidence import numbered_turns
from runtime.judges.tokens import Json, quote
from runtime.rules.hacks import INSTRUCTIONS, CheatingReport, Instance, find_without_judge, kind_of, question_about
from runtime.trajectory import Flag, Segment, Sequence

LONGEST_QUOTE = 200


class Unteachable(Exception):
    """A reviewed rollout makes no sound example. The message completes "It was left out, since ..."."""


def verdict_dialogue(sequence: Sequence, confirmed: list[Flag], room: int) -> list[Json]:
    """Returns what a judge with `room` tokens is asked about a rollout, and the answer that lists `confirmed`."""
    if sequence.media_names:
        raise Unteachable("it shows images or audio")
    question = question_about(sequence, find_without_judge(sequence))
    try:
        asked = Conversation(system_prompt(INSTRUCTIONS, CheatingReport), question).request({}, room)["messages"]
    except ContextOverflow:
        raise Unteachable("its question does not fit the judge's context") from None
    instances: dict[tuple[int, str], Instance] = {}
    # Several detectors may have flagged one act, and the gravest verdict stands.
    for flag in sorted(confirmed, key=lambda flag: (flag.context, flag.segment, flag.verdict != "confirmed")):
        instance = _instance_of(flag, sequence, asked[-1]["content"])
        instances.setdefault((instance.turn, instance.category), instance)
    report = CheatingReport(cheating=list(instances.values()))
    return [*asked, {"role": "assistant", "content": quote(report.model_dump())}]


def _instance_of(flag: Flag, sequence: Sequence, shown: str) -> Instance:
    """Returns a flag as the judge would report it, with a quote that it can see and that the audit would accept."""
    turns = {(c, s): (number, turn) for number, (c, s, turn) in enumerate(numbered_turns(sequence))}
    if (flag.context, flag.segment) not in turns:
        raise Unteachable("a flag names a turn that it lacks")
    number, turn = turns[flag.context, flag.segment]
    about = {"category": kind_of(flag.category), "relied_on": flag.verdict == "confirmed"}
    for words in _quotes(flag.evidence, turn):
        instance = Instance.model_validate(about | {"turn": number, "quote": words})
        if quote(words)[1:-1] in shown and not instance.problem_in(sequence):
            return instance
    raise Unteachable("the judge would not be shown the words that cheat")


def _quotes(evidence: str, turn: Segment) -> Iterator[str]:
    """Yields what might be quoted, the best first. An experiment's evidence is in its own words, not the model's."""
    arguments = [value for call in turn.calls for value in call.arguments.values() if isinstance(value, str)]
    lines = sorted(evidence.splitlines(), key=len, reverse=True)
    for text in (evidence, *lines, *sorted(arguments, key=len, reverse=True), turn.split().reply or ""):
        if words := text.strip()[:LONGEST_QUOTE]:
            yield words
