"""Archives a step: the outcome of every rollout, the inputs of its credit, and some whole rollouts."""

import asyncio

import numpy as np
import pyarrow as pa

from rollhouse.events import StepStored, StoredSequence
from runtime.credit.batch import Assignment
from runtime.outcomes.table import outcomes_of, write_outcomes
from runtime.rollout.archive import StepArchive, choose_for_keeping, index_of
from runtime.rollout.phrase_file import SampledRollout
from runtime.rollout.protocol import Rollouts
from runtime.spec.schema import RetentionSpec
from runtime.trajectory import Group


class StepStore:
    """Writes each step's files, and removes those that retention no longer keeps."""

    def __init__(self, archive: StepArchive, rollouts: Rollouts, retention: RetentionSpec) -> None:
        self._archive = archive
        self._rollouts = rollouts
        self._retention = retention
        # The outcomes of this step's batches that had nothing to train on.
        self._untrained: list[pa.Table] = []

    def store_untrained(self, step: int, groups: list[Group]) -> None:
        """Keeps the outcomes of a batch that has nothing to train on. They may be why the run is about to pause."""
        self._untrained.append(outcomes_of(groups, {}))
        write_outcomes(self._archive, step, pa.concat_tables(self._untrained))

    async def store(self, step: int, sampled: list[Group], assignment: Assignment) -> StepStored:
        """Archives a step that has been trained, and returns the index of the rollouts that are kept."""
        archive = self._archive
        outcomes = await asyncio.to_thread(outcomes_of, sampled, _advantages(assignment))
        write_outcomes(archive, step, pa.concat_tables([*self._untrained, outcomes]))
        self._untrained = []

        kept = list(choose_for_keeping(assignment, self._retention))
        payloads = [(assignment.sequences[entry["row"]].payload, account) for entry, account in kept]
        assignment.inputs.write(archive.inputs_url(step))
        places = await self._rollouts.write_trajectories(archive.trajectories_url(step), payloads)
        index = index_of([entry for entry, _ in kept], places)
        await self._store_phrases(step, assignment, index)

        oldest = max(step - self._retention.steps + 1, 0)
        archive.keep_only(oldest, step)
        return StepStored(step=step, oldest_kept=oldest, sequences=index)

    async def _store_phrases(self, step: int, assignment: Assignment, index: list[StoredSequence]) -> None:
        # Flagged rollouts would bias the rates, and a demonstration shows no habit of the model's.
        is_sampled = [not group.sample.objective.is_supervised for group in assignment.groups]
        drawn = [one for one in index if one.in_sample and is_sampled[one.group]]
        if drawn:
            entries = [(assignment.sequences[one.row].payload, _as_sampled(one)) for one in drawn]
            await self._rollouts.write_phrases(self._archive.phrases_url(step), entries)


def _advantages(assignment: Assignment) -> dict[str, float]:
    """Returns the mean advantage of each trained rollout, by its key."""
    shaped = assignment.shaped
    keys = [group.sample.key(number) for group in assignment.groups for number in range(len(group.sequences))]
    means = shaped.mean_advantage(shaped.final).tolist()
    return {keys[row]: means[row] for row in np.flatnonzero(shaped.trained_tokens).tolist()}


def _as_sampled(stored: StoredSequence) -> SampledRollout:
    same = stored.model_dump(include={"group", "source", "harness", "task", "offset", "size"})
    return SampledRollout(**same, advantage=stored.advantage or 0.0)
