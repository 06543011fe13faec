"""Gives a run's rollouts as plain rows: the outcome of each that it sampled, or the transcript of each that it kept."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pydantic import Field

from apps.common.errors import Conflict
from apps.runs.models import LIVE, Run
from apps.trajectories import services as trajectories
from apps.trajectories.models import StoredSequence
from rollhouse.events import storable
from runtime.outcomes import table
from runtime.rollout.archive import prompt_of
from runtime.spec.base import Section
from runtime.trajectory import Sequence, StopReason

TRANSCRIPTS_AT_ONCE = 100
MESSAGE = pa.struct({"context": pa.int64(), "role": pa.string(), "content": pa.string(), "sampled": pa.bool_()})
TRANSCRIPTS = pa.schema(
    {
        "id": pa.int64(),
        "step": pa.int64(),
        "group": pa.int64(),
        "source": pa.string(),
        "harness": pa.string(),
        "task": pa.string(),
        "reward": pa.float64(),
        "passed": pa.bool_(),
        "cause": pa.string(),
        "advantage": pa.float64(),
        "stop_reason": pa.string(),
        "hits": pa.list_(pa.string()),
        "in_sample": pa.bool_(),
        "prompt": pa.string(),
        "reply": pa.string(),
        "messages": pa.list_(MESSAGE),
    }
)


def _with_floats_as(stored: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Returns the type of a stored column of outcomes, with `other` in place of its float32."""
    if pa.types.is_map(stored):
        return pa.map_(stored.key_type, other)
    return other if pa.types.is_float32(stored) else stored


OUTCOMES = pa.schema({"step": pa.int64()} | {one.name: _with_floats_as(one.type, pa.float64()) for one in table.SCHEMA})


class StepBounds(Section):
    """The steps whose outcomes are wanted."""

    min_step: int = Field(0, ge=0)
    max_step: int | None = Field(None, ge=0)


def outcome_tables(run: Run, bounds: StepBounds) -> Iterator[pa.Table]:
    """Yields each step's outcomes, in the order of the steps."""
    steps = [step for step in run.archive.outcome_steps() if step >= bounds.min_step]
    if bounds.max_step is not None:
        steps = [step for step in steps if step <= bounds.max_step]
    for step, stored in table.read_outcomes(run.archive, steps, table.SCHEMA.names):
        # Widened through its shortest text, a float32 of 0.1 stays 0.1, and does not become 0.10000000149.
        columns = [column.cast(_with_floats_as(column.type, pa.string())) for column in stored.columns]
        yield pa.table([pa.repeat(step, len(stored)), *columns], OUTCOMES.names).cast(OUTCOMES)


def transcript_tables(run: Run, filters: trajectories.Filters) -> Iterator[pa.Table]:
    """Yields the kept rollouts that match the filters, in the order in which they were trained on."""
    found = sorted(trajectories.search_all(run, filters), key=lambda stored: (stored.step.number, stored.row))
    for start in range(0, len(found), TRANSCRIPTS_AT_ONCE):
        rows = []
        for stored in found[start : start + TRANSCRIPTS_AT_ONCE]:
            try:
                rows.append(_transcript(stored, trajectories.read_outline(stored).record.sequence))
            except Conflict:
                # Retention removes a live run's oldest steps meanwhile. Any other run should have all its files.
                if run.status not in LIVE:
                    raise
        yield pa.Table.from_pylist(rows, TRANSCRIPTS)


def _transcript(stored: StoredSequence, sequence: Sequence) -> dict[str, Any]:
    indexed = ("group", "source", "harness", "task", "reward", "advantage", "stop_reason", "hits", "in_sample")
    return {name: getattr(stored, name) for name in indexed} | {
        "id": stored.pk,
        "step": stored.step.number,
        "passed": sequence.reward.passed,
        "cause": storable(sequence.reward.cause),
        "prompt": storable(prompt_of(sequence)),
        "reply": storable(_reply_of(sequence)),
        "messages": [
            {"context": index, "role": storable(turn.role), "content": storable(turn.text), "sampled": turn.sampled}
            for index, context in enumerate(sequence.contexts)
            for turn in context.segments
        ],
    }


def _reply_of(sequence: Sequence) -> str | None:
    """Returns the model's last turn without its reasoning, or None if the rollout did not end in a reply."""
    if not sequence.contexts or sequence.stop_reason not in (StopReason.ANSWERED, StopReason.TOKEN_LIMIT):
        return None
    model_turns = [turn for turn in sequence.contexts[sequence.last_context].segments if turn.sampled]
    return model_turns[-1].split().reply if model_turns else None
