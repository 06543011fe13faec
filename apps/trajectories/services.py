"""Keeps the index of stored rollouts, searches it, and reads rollouts from their files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from django.db.models import Q, QuerySet
from pydantic import Field

from apps.common.errors import Conflict
from apps.runs.models import Run
from apps.trajectories.models import StoredSequence, StoredStep
from rollhouse.events import AnyEvent, Started, StepStored
from runtime.rollout.archive import Outline, Record, Turns, excerpt_of, searchable_texts, short_prompt_of
from runtime.spec.base import Section, validate

# A search for text reads files, so one request looks at no more rollouts, and no more text, than this.
MOST_READ = 3000
MOST_CHARACTERS_READ = 50_000_000


class Filters(Section):
    """The conditions of a search among a run's stored rollouts."""

    step: int | None = Field(None, ge=0, lt=2**31)
    min_step: int | None = Field(None, ge=0, lt=2**31)
    max_step: int | None = Field(None, ge=0, lt=2**31)
    group: int | None = Field(None, ge=0, lt=2**31)
    source: str | None = None
    task: str | None = None
    harness: str | None = None
    min_reward: float | None = None
    max_reward: float | None = None
    stop_reason: str | None = None
    hit: str | None = None
    """The name of a penalty that hit the rollout."""
    text: str | None = None
    """Text to find in any turn, whatever its case."""
    before: int | None = Field(None, ge=0, lt=2**63)
    """Where to go on from. The `next` of the page before holds it."""

    @classmethod
    def of(cls, query: Mapping[str, Any]) -> Self:
        """Reads filters from a query string, in which an empty value means no condition."""
        return validate(cls, {key: value for key, value in query.items() if value not in ("", None)})


def record_event(run: Run, event: AnyEvent) -> None:
    """Brings the index up to date with a driver's event. A step that is trained again replaces what was kept of it."""
    match event:
        case Started(step=step):
            run.stored_steps.filter(number__gt=step).delete()
        case StepStored(step=step, oldest_kept=oldest, sequences=sequences):
            run.stored_steps.filter(Q(number__lt=oldest) | Q(number__gte=step)).delete()
            stored = StoredStep.objects.create(run=run, number=step)
            # They are inserted in reverse, so that the newest-first order of ids reads each step from its first row.
            StoredSequence.objects.bulk_create(
                StoredSequence(step=stored, **sequence.model_dump()) for sequence in reversed(sequences)
            )


def sequences_of(run: Run) -> QuerySet[StoredSequence]:
    """Returns the run's stored rollouts, with the newest step first."""
    return StoredSequence.objects.filter(step__run=run).select_related("step__run").order_by("-id")


def read_record(sequence: StoredSequence) -> Record:
    """Reads a rollout from its step's file. Raises Conflict if the file is no longer there."""
    with _while_kept(sequence):
        return sequence.step.run.archive.read(sequence.step.number, sequence.offset, sequence.size)


def read_outline(sequence: StoredSequence) -> Outline:
    """Reads a rollout as `read_record` does, but leaves its tokens unparsed."""
    with _while_kept(sequence):
        return sequence.step.run.archive.outline(sequence.step.number, sequence.offset, sequence.size)


def read_excerpt(sequence: StoredSequence) -> str:
    """Returns the start of what the model wrote. It reads the rollout only if the index lacks that."""
    return excerpt_of(_read_turns(sequence)) if sequence.excerpt is None else sequence.excerpt


def read_prompt(sequence: StoredSequence) -> str:
    """Returns the prompt, cut short. It reads the rollout only if the index lacks that."""
    return short_prompt_of(read_outline(sequence).record.sequence) if sequence.prompt is None else sequence.prompt


def _read_turns(sequence: StoredSequence) -> Turns:
    with _while_kept(sequence):
        yield from sequence.step.run.archive.turns(sequence.step.number, sequence.offset, sequence.size)


@contextmanager
def _while_kept(sequence: StoredSequence) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ValueError):
        # The driver removes or rewrites a file a moment before the server hears of it.
        raise Conflict(f"The rollouts of step {sequence.step.number} are no longer kept.") from None


def search(run: Run, filters: Filters, limit: int = 50) -> tuple[list[StoredSequence], int | None]:
    """Returns the newest matches and, if there may be more, the `before` that goes on from them."""
    conditions = {
        "step__number": filters.step,
        "step__number__gte": filters.min_step,
        "step__number__lte": filters.max_step,
        "group": filters.group,
        "source": filters.source,
        "task": filters.task,
        "harness": filters.harness,
        "reward__gte": filters.min_reward,
        "reward__lte": filters.max_reward,
        "stop_reason": filters.stop_reason,
        "hits__contains": filters.hit and [filters.hit],
        "id__lt": filters.before,
    }
    most = MOST_READ if filters.text else limit
    given = {lookup: value for lookup, value in conditions.items() if value is not None}
    candidates = list(sequences_of(run).filter(**given)[: most + 1])
    found: list[StoredSequence] = []
    texts = _Texts()
    for looked_at, candidate in enumerate(candidates):
        has_read_enough = texts.characters_read > MOST_CHARACTERS_READ and not texts.has_at_hand(candidate)
        if len(found) == limit or looked_at == most or has_read_enough:
            return found, candidates[looked_at - 1].pk
        if not filters.text or any(filters.text.casefold() in text for text in texts.of(candidate)):
            found.append(candidate)
    return found, None


def search_all(run: Run, filters: Filters) -> Iterator[StoredSequence]:
    """Yields every match, the newest first."""
    while True:
        found, before = search(run, filters, MOST_READ)
        yield from found
        if before is None:
            return
        filters = filters.model_copy(update={"before": before})


class _Texts:
    """Gives a search the turns of one rollout after another, from each step's file of text if it has one."""

    def __init__(self) -> None:
        self._step: StoredStep | None = None
        self._of_step: dict[int, list[str]] = {}
        self.characters_read = 0

    def has_at_hand(self, sequence: StoredSequence) -> bool:
        """Says whether a rollout's text has been read already."""
        return sequence.step == self._step and sequence.offset in self._of_step

    def of(self, sequence: StoredSequence) -> list[str]:
        """Returns a rollout's `searchable_texts`, or none if it is gone."""
        if sequence.step != self._step:
            self._step = sequence.step
            self._of_step = sequence.step.run.archive.search_texts(sequence.step.number)
            self.characters_read += sum(len(text) for texts in self._of_step.values() for text in texts)
        if sequence.offset in self._of_step:
            return self._of_step[sequence.offset]
        try:
            texts = searchable_texts(_read_turns(sequence))
        except Conflict:
            return []
        self.characters_read += sum(map(len, texts))
        return texts
