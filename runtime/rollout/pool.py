"""Spreads rollouts over hosts. Each harness codebase has a fixed pool of hosts, and each host runs many rollouts."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from rollhouse.events import CheckFinding, Waiting
from runtime.rollout.archive import Account, Place
from runtime.rollout.load import Load
from runtime.rollout.phrase_file import SampledRollout
from runtime.rollout.protocol import OLDEST_REPORTED, Rollouts
from runtime.spec import RunSpec
from runtime.spec.penalties import Binding
from runtime.tasks.task import Task
from runtime.trajectory import Group, Ref, Sample, Sequence

T = TypeVar("T")
# A harness's `command`. None is the built-in loop.
Codebase = str | None


def host_codebases(spec: RunSpec) -> list[Codebase]:
    """Returns each host's codebase. Every codebase gets one, and the rest of `pool.hosts` go by `pool.shares`."""
    harnesses = [harness for source in spec.all_sources for harness in source.all_harnesses]
    given = spec.pool.shares
    shares = {}
    for codebase in dict.fromkeys(harness.command for harness in harnesses):
        names = [harness.name for harness in harnesses if harness.command == codebase]
        shares[codebase] = max((given[name] for name in names if name in given), default=1.0)
    hosts = list(shares)
    while len(hosts) < spec.pool.hosts:
        hosts.append(max(shares, key=lambda codebase: shares[codebase] / (hosts.count(codebase) + 0.5)))
    return hosts


@dataclass
class _Host:
    """One rollout host of the pool, with its codebase and how busy it is."""

    rollouts: Rollouts
    codebase: Codebase
    in_flight: int = 0


class HarnessPool:
    """Implements Rollouts over several hosts. A group goes whole to the least busy host of its codebase.

    A host owns the payloads that it stored, and they would be lost with it. So hosts last as long as the attempt.
    """

    def __init__(self, spec: RunSpec, hosts: Iterable[Rollouts]) -> None:
        """Takes one host for each entry of `host_codebases(spec)`, in that order."""
        self._hosts = [_Host(*pair) for pair in zip(hosts, host_codebases(spec), strict=True)]
        self._sources = {source.name: source for source in spec.all_sources}

    async def start(self) -> None:
        await self._on_all(lambda host: host.start())

    async def check(self, samples: dict[str, list[Task]], is_launch: bool) -> list[CheckFinding]:
        return await self._hosts[0].rollouts.check(samples, is_launch)

    async def cut_documents(self, documents: list[Task]) -> list[Task]:
        return await self._hosts[0].rollouts.cut_documents(documents)

    async def overlong_prompts(self, source: str, tasks: list[Task], is_held_out: bool) -> dict[int, int]:
        return await self._hosts[0].rollouts.overlong_prompts(source, tasks, is_held_out)

    async def roll_out(self, sample: Sample) -> Group:
        with self._place(sample) as host:
            return await host.roll_out(sample)

    async def examine(self, group: Group, bindings: tuple[Binding, ...]) -> Group:
        with self._place(group.sample) as host:
            return await host.examine(group, bindings)

    async def loads(self) -> dict[str, Load]:
        totals = defaultdict[str, Load](Load)
        for loads in await self._on_all(lambda host: host.loads()):
            for source, load in loads.items():
                totals[source] += load
        return dict(totals)

    async def engine_traffic(self) -> tuple[int, int]:
        waiting, answered = zip(*await self._on_all(lambda host: host.engine_traffic()), strict=True)
        return sum(waiting), sum(answered)

    async def extend_deadlines(self, seconds: float) -> None:
        await self._on_all(lambda host: host.extend_deadlines(seconds))

    async def save_group(self, url: str, group: Group) -> None:
        with self._place(group.sample) as host:
            await host.save_group(url, group)

    async def load_group(self, url: str, sample: Sample) -> Group:
        with self._place(sample) as host:
            return await host.load_group(url, sample)

    async def oldest_work(self) -> list[Waiting]:
        reports = await self._on_all(lambda host: host.oldest_work())
        return sorted((work for report in reports for work in report), key=lambda work: work.since)[:OLDEST_REPORTED]

    async def write_trajectories(self, url: str, entries: list[tuple[Ref[Sequence], Account]]) -> list[Place]:
        return await self._least_busy().write_trajectories(url, entries)

    async def write_phrases(self, url: str, entries: list[tuple[Ref[Sequence], SampledRollout]]) -> None:
        await self._least_busy().write_phrases(url, entries)

    async def close(self) -> None:
        await self._on_all(lambda host: host.close())

    def _least_busy(self) -> Rollouts:
        return min(self._hosts, key=lambda host: host.in_flight).rollouts

    @contextmanager
    def _place(self, sample: Sample) -> Iterator[Rollouts]:
        """Yields the host for a sample's group, and counts the group against it meanwhile."""
        codebase = self._sources[sample.source].harness_named(sample.harness).command
        host = min((host for host in self._hosts if host.codebase == codebase), key=lambda host: host.in_flight)
        host.in_flight += sample.group_size
        try:
            yield host.rollouts
        finally:
            host.in_flight -= sample.group_size

    async def _on_all(self, call: Callable[[Rollouts], Awaitable[T]]) -> list[T]:
        return await asyncio.gather(*(call(host.rollouts) for host in self._hosts))
