from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from statistics import fmean
from typing import Any

from runtime.credit.batch import judge_group
from runtime.credit.verdicts import Verdict, pass_rate
from runtime.mixer.stream import TaskStream
from runtime.seeds import derive_seed
from runtime.spec import RunSpec
from runtime.spec.penalties import Binding
from runtime.spec.sources import SourceSpec
from runtime.tasks.task import Task
from runtime.telemetry.events import SourceProgress
from runtime.trajectory import Group, Sample


@dataclass
class SourceRound:
    """What one source did towards one batch."""

    quota: int = 0
    dispatched: int = 0
    judged: list[Group] = field(default_factory=list)
    taken: list[Group] = field(default_factory=list)
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    pass_rates: list[float] = field(default_factory=list)
    most_in_flight: int = 0
    expired: int = 0

    def explain(self) -> str:
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in self.verdicts.most_common())
        causes = Counter(s.reward.cause for group in self.judged for s in group.sequences if s.reward.cause)
        cause = f" (most often: {causes.most_common(1)[0][0]})" if self.verdicts[Verdict.UNGRADED] and causes else ""
        return f"gave {len(self.taken)} of {self.quota} groups from {len(self.judged)} sampled: {verdicts}{cause}"


@dataclass(frozen=True)
class Batch:
    sources: dict[str, SourceRound]

    @property
    def groups(self) -> list[Group]:
        return [group for source in self.sources.values() for group in source.taken]

    @property
    def judged(self) -> list[Group]:
        return [group for source in self.sources.values() for group in source.judged]

    @property
    def shortfall(self) -> int:
        return sum(source.quota - len(source.taken) for source in self.sources.values())

    def explain_shortfall(self) -> str:
        short = {name: source for name, source in self.sources.items() if len(source.taken) < source.quota}
        return " ".join(f"Source '{name}' {source.explain()}." for name, source in short.items())


@dataclass
class _Source:
    stream: TaskStream
    spec: SourceSpec
    bindings: tuple[Binding, ...] = ()
    buffer: list[Group] = field(default_factory=list)
    in_flight: int = 0
    # The fraction of a group that rounding has withheld, so that a small source gets its share over several steps.
    owed: float = 0.0
    round: SourceRound = field(default_factory=SourceRound)


class SampleMixer:
    """For each batch: `begin`, then `dispatch` and `receive` until nothing is in flight, then `take`.

    Only as many groups are in flight as the batch still lacks. So none is left over, and the batch does not depend on
    the order in which rollouts finish.
    """

    def __init__(self, spec: RunSpec, tasks: Mapping[str, list[Task]]) -> None:
        self._spec, self._version = spec, 0
        self._sources = {
            source.name: _Source(TaskStream(tasks[source.name], derive_seed(spec.seed, source.name)), source)
            for source in spec.sources
        }
        self._settled = self._snapshot()

    @property
    def accepted(self) -> int:
        return sum(min(len(source.buffer), source.round.quota) for source in self._sources.values())

    def progress(self) -> dict[str, SourceProgress]:
        return {
            name: SourceProgress(
                accepted=len(source.buffer),
                target=source.round.quota,
                judged=len(source.round.judged),
                in_flight=source.in_flight,
                pass_rate=fmean(source.round.pass_rates) if source.round.pass_rates else None,
            )
            for name, source in self._sources.items()
        }

    def begin(self, weights: Mapping[str, float], version: int, bindings: Sequence[Binding] = ()) -> None:
        size, self._version = self._spec.sampling.prompts_per_step, version
        for name, source in self._sources.items():
            source.owed += size * weights[name] / sum(weights.values())
            source.round = SourceRound()
            source.bindings = tuple(b for b in bindings if b.mode != "off")
            self._expire(source, version)
        wanted = [source for name, source in self._sources.items() if weights[name] > 0]
        for _ in range(size):
            neediest = max(wanted, key=lambda source: source.owed)
            neediest.owed -= 1
            neediest.round.quota += 1

    def dispatch(self) -> list[Sample]:
        sampling, samples = self._spec.sampling, []
        for name, source in self._sources.items():
            lacking = source.round.quota - len(source.buffer) - source.in_flight
            affordable = ceil(sampling.budget * source.round.quota) - source.round.dispatched
            for _ in range(min(lacking, affordable)):
                index, task = source.stream.draw()
                seed = derive_seed(self._spec.seed, name, index)
                harness = source.spec.arm_for(self._spec.seed, self._version, task.id)
                samples.append(
                    Sample(
                        name,
                        index,
                        task,
                        sampling.group_size,
                        sampling.temperature,
                        seed,
                        harness,
                        tuple(binding for binding in source.bindings if binding.covers(name, harness)),
                    )
                )
                source.in_flight += 1
                source.round.dispatched += 1
            source.round.most_in_flight = max(source.round.most_in_flight, source.in_flight)
        return samples

    def receive(self, group: Group) -> None:
        source = self._sources[group.sample.source]
        source.in_flight -= 1
        source.round.judged.append(group)
        if (rate := pass_rate(group.rewards)) is not None:
            source.round.pass_rates.append(rate)
        verdict = judge_group(group)
        source.round.verdicts[verdict] += 1
        if verdict is Verdict.ACCEPTED:
            source.buffer.append(group)

    def take(self, version: int) -> Batch:
        for source in self._sources.values():
            self._expire(source, version)
            source.buffer.sort(key=lambda group: group.sample.index)
            source.round.judged.sort(key=lambda group: group.sample.index)
            source.round.taken, source.buffer = source.buffer[: source.round.quota], source.buffer[source.round.quota :]
        self._settled = self._snapshot()
        return Batch({name: source.round for name, source in self._sources.items()})

    def state(self) -> dict[str, Any]:
        """As of the last batch taken, so a resumed run samples again what was in flight or buffered."""
        return self._settled

    def restore(self, state: Mapping[str, Any]) -> None:
        for name in self._sources.keys() & state.keys():
            self._sources[name].stream.position = state[name]["position"]
            self._sources[name].owed = state[name]["owed"]
        self._settled = self._snapshot()

    def _snapshot(self) -> dict[str, Any]:
        return {name: {"position": s.stream.position, "owed": s.owed} for name, s in self._sources.items()}

    def _expire(self, source: _Source, version: int) -> None:
        fresh = [group for group in source.buffer if group.staleness(version) <= self._spec.sampling.staleness]
        source.round.expired += len(source.buffer) - len(fresh)
        source.buffer = fresh
