"""Decides which source samples next, and which finished groups make a batch."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from runtime.credit.batch import judge_group
from runtime.credit.settings import CreditSettings
from runtime.credit.verdicts import Verdict
from runtime.inference.protocol import Capacity
from runtime.loop.mixer.admission import Admission
from runtime.loop.mixer.allocation import RoundRobin, apportion, oversampling, scheduling_weight
from runtime.loop.mixer.batch import Batch, SourceRound
from runtime.loop.mixer.curriculum import Lesson
from runtime.loop.mixer.source import Finished, Flight, Source
from runtime.rollout.load import Load
from runtime.rollout.objectives.dialogues import harness_named_by
from runtime.rollout.payloads import RejectedPayloads
from runtime.spec import RunSpec
from runtime.spec.penalties import Binding
from runtime.spec.seeds import derive_seed
from runtime.tasks.task import Task
from runtime.trajectory import Group, Sample

__all__ = ["Batch", "SampleMixer", "SourceRound"]


class SampleMixer:
    """Keeps every source's groups in flight, and makes batches of those that are accepted.

    For each batch, call `begin`, then `dispatch` and `receive` until it `is_ready`, then `take`. Those two may go on
    between `take` and the next `begin`, while the trainer works. `clock` gives active seconds.
    """

    def __init__(
        self,
        spec: RunSpec,
        tasks: Mapping[str, Sequence[Task]],
        clock: Callable[[], float] = time.monotonic,
        capacity: Capacity | None = None,
        judge: Callable[[Group], Verdict] | None = None,
    ) -> None:
        self._spec = spec
        self._clock = clock
        self._judge = judge or partial(judge_group, settings=CreditSettings.of(spec))
        self.sources = {source.name: Source(spec, source, tasks[source.name]) for source in spec.sources}
        self.admission = Admission(spec.sampling, self.sources.values(), capacity)
        self._turns = RoundRobin()
        self._rejected_payloads = RejectedPayloads(spec)
        self._bindings: list[Binding] = []
        self._version = 0
        # 1 between `take` and `begin`: what is sampled then has aged by an update before its batch begins.
        self.lead = 0
        self._is_starting = True
        self._finished_since_refresh = 0

    @property
    def accepted(self) -> int:
        """How many of the groups that the next batch wants it already has."""
        return sum(min(len(source.accepted), source.round.quota) for source in self.sources.values())

    @property
    def in_flight(self) -> int:
        """How many groups are being rolled out."""
        return sum(len(source.flights) for source in self.sources.values())

    @property
    def is_ready(self) -> bool:
        """Whether every source has its share of the batch, or has spent its sampling budget."""
        return all(source.is_settled for source in self.sources.values())

    @property
    def groups_between_estimates(self) -> float:
        """How many groups finish before the estimates are refreshed. In a large run, one more changes too little."""
        return max(self.in_flight / 16, self._spec.sampling.prompts_per_step / 64)

    @property
    def observe_seconds(self) -> float:
        """How often `observe` is worth calling: some fifty times in the life of a group."""
        lives = [source.estimates.seconds for source in self.sources.values() if source.flights]
        return min(max(fmean(lives or [0]) / 50, 1.0), 30.0)

    def begin(self, weights: Mapping[str, float], version: int, bindings: Sequence[Binding] = ()) -> list[Sample]:
        """Starts a batch with this mix, and returns the Samples in flight that are now too stale.

        The caller cancels them.
        """
        size = self._spec.sampling.prompts_per_step
        total = sum(weights.values())
        self._version = version
        self.lead = 0
        self._bindings = [b for b in bindings if b.mode != "off"]
        shares = {name: size * weights[name] / total for name in self.sources}
        quotas = apportion(size, shares, {name: source.owed for name, source in self.sources.items()})
        overdue = []
        for name, source in self.sources.items():
            source.share = shares[name]
            source.round.quota = quotas[name]
            source.expire(version)
            overdue += source.give_up_overdue(version, self._clock())
        self._refresh()
        return overdue

    def dispatch(self) -> list[Sample]:
        """Returns the Samples that should start now, and counts them as in flight."""
        samples = []
        weights = {name: weight for name, source in self.sources.items() if (weight := self._weight(source))}
        # A source whose turn it is waits for room. If smaller groups could pass it, they always would.
        while weights:
            name = self._turns.whose_turn(weights)
            source = self.sources[name]
            if not self.admission.has_room_for(source):
                break
            self._turns.take_turn(name, weights)
            sample = self.sample_at(name, source.stream.draw()[0])
            source.flights[sample.index] = Flight(sample, self._version, source.estimates.watch(self._clock()))
            source.round.most_in_flight = max(source.round.most_in_flight, len(source.flights))
            samples.append(sample)
            if not source.wants_more(self.lead):
                del weights[name]
        self._is_starting = False
        return samples

    def receive(self, group: Group) -> None:
        """Takes in a finished group, which has been examined under `bindings_for` its Sample."""
        source = self.sources[group.sample.source]
        seen = source.flights.pop(group.sample.index).observation
        seen.ended = self._clock()
        seen.accepted = self._record(source, group)
        seen.tokens = fmean(sequence.input_tokens + sequence.output_tokens for sequence in group.sequences)
        self._finished_since_refresh += 1
        if self._finished_since_refresh >= self.groups_between_estimates:
            self._refresh()

    def observe(self, loads: Mapping[str, Load]) -> None:
        """Takes in the hosts' report of each source's load."""
        for name, source in self.sources.items():
            source.estimates.observe(loads.get(name, Load()), len(source.flights) * self._spec.sampling.group_size)
        self._refresh()

    def take(self, version: int) -> Batch:
        """Ends the round, and returns its batch.

        Under a strict mix, a batch that would be short has no groups, and the accepted ones stay.
        """
        sources = self.sources.values()
        for source in sources:
            source.expire(version)
            source.estimates.settle()
        is_refused = self._spec.sampling.mix == "strict" and any(len(s.accepted) < s.round.quota for s in sources)
        if not is_refused:
            for source in sources:
                source.owed = source.owed + source.share - source.round.quota
        self.lead = 1
        self._rejected_payloads.new_step()
        return Batch({s.spec.name: s.close_round(0 if is_refused else s.round.quota, self.is_current) for s in sources})

    def sample_at(self, name: str, index: int) -> Sample:
        """Returns the Sample at an index of a source's stream, under the current bindings."""
        spec = self._spec
        source = self.sources[name]
        task = source.stream.at(index)
        sample = Sample(
            source=name,
            index=index,
            task=task,
            group_size=spec.sampling.group_size,
            temperature=spec.sampling.temperature,
            seed=derive_seed(spec.seed, name, index),
            harness=harness_named_by(task, source.spec) or source.spec.arm_for(spec.seed, self._version, task.id),
            objective=source.spec.objective,
            is_graded=source.spec.is_graded,
        )
        return replace(sample, bindings=self.bindings_for(sample))

    def bindings_for(self, sample: Sample) -> tuple[Binding, ...]:
        """Returns the current bindings that cover a Sample's source and harness."""
        return tuple(binding for binding in self._bindings if binding.covers(sample.source, sample.harness))

    def is_current(self, sample: Sample) -> bool:
        """Says whether a Sample carries the current bindings."""
        return sample.bindings == self.bindings_for(sample)

    def outdated(self) -> list[Group]:
        """Returns the groups that were accepted under other bindings.

        Each must be examined again and given to `reshape` before the next `take`.
        """
        groups = (entry.group for source in self.sources.values() for entry in source.accepted.values())
        return [group for group in groups if not self.is_current(group.sample)]

    def reshape(self, group: Group) -> None:
        """Judges an accepted group again, now that it has been examined under the current bindings."""
        source = self.sources[group.sample.source]
        del source.accepted[group.sample.index]
        self._record(source, group)

    def replay(self, group: Group) -> None:
        """Takes a group from an earlier attempt, in place of rolling its Sample out. It must be due and not stale."""
        source = self.sources[group.sample.source]
        source.stream.claim(group.sample.index)
        source.round.replayed += 1
        self._record(source, group)

    def state(self) -> dict[str, Any]:
        """Returns what a checkpoint must keep. A resumed run samples again all that has not left in a batch."""
        return {name: source.state() for name, source in self.sources.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Goes on from a checkpoint's state. A source that it lacks starts afresh."""
        for name in self.sources.keys() & state.keys():
            self.sources[name].restore(state[name])

    def _record(self, source: Source, group: Group) -> bool:
        """Judges a group, keeps it among the accepted or the rejected, and says whether it was accepted."""
        lesson = Lesson.of(group) if source.curriculum else None
        if (verdict := self._judge(group)) is Verdict.ACCEPTED:
            source.accepted[group.sample.index] = Finished.of(group, verdict, lesson)
        else:
            source.rejected[group.sample.index] = Finished.of(self._rejected_payloads.thin(group), verdict, lesson)
        return verdict is Verdict.ACCEPTED

    def _weight(self, source: Source) -> float:
        estimates = source.estimates
        if not source.wants_more(self.lead):
            return 0.0
        if self._is_starting:
            # Each source starts with the concurrency that it will need once the run is steady.
            return estimates.seconds * source.target / estimates.acceptance
        alpha = self._spec.sampling.mixer.alpha
        return scheduling_weight(source.target, len(source.accepted), estimates.acceptance, alpha)

    def _refresh(self) -> None:
        self._finished_since_refresh = 0
        options = self._spec.sampling.mixer
        for source in self.sources.values():
            source.estimates.refresh(self._clock())
        if ahead := [source for source in self.sources.values() if source.share and source.staleness]:
            most = np.minimum(options.most_oversampling, [source.staleness for source in ahead])
            demand = [source.share / source.estimates.acceptance for source in ahead]
            seconds = [source.estimates.seconds for source in ahead]
            ratios = oversampling(demand, seconds, options.oversampling, options.least_oversampling, most)
            for source, ratio in zip(ahead, ratios.tolist(), strict=True):
                source.oversampling = ratio
