"""The worker that runs rollouts. `protocol.py` says what each of its methods does."""

import asyncio
from collections import defaultdict
from dataclasses import replace
from itertools import islice
from pathlib import Path
from textwrap import shorten
from typing import Any

from rollhouse.events import CheckFinding, Waiting
from runtime.distributed.payloads import PayloadStore
from runtime.inference.protocol import InferenceEngine
from runtime.judges.usage import charging
from runtime.media.marks import with_short_marks
from runtime.media.store import TaskMedia
from runtime.models.checks import context_limit
from runtime.models.media.choosing import load_processor
from runtime.rollout.activity import Activity
from runtime.rollout.agent_loop import AgentLoop
from runtime.rollout.archive import Account, Place, write_trajectories
from runtime.rollout.check.judges import check_judges
from runtime.rollout.check.sources import check_source
from runtime.rollout.group_file import read_group, write_group
from runtime.rollout.lengths import overlong_prompts
from runtime.rollout.load import Load
from runtime.rollout.loops import Loops
from runtime.rollout.media import MediaShelf
from runtime.rollout.metering import MeteredEngine
from runtime.rollout.objectives.documents import DocumentFormat
from runtime.rollout.objectives.rollouts import demonstrate, write_one_turn
from runtime.rollout.objectives.scoring import Teachers, add_teacher_scores, teacher_of
from runtime.rollout.phrase_file import SampledRollout, StepPhrases
from runtime.rollout.protocol import OLDEST_REPORTED
from runtime.rules.evidence.examiner import UNCHECKED
from runtime.rules.group import FinishedGroup, grade_group
from runtime.spec import RunSpec
from runtime.spec.penalties import Binding
from runtime.spec.seeds import derive_seed
from runtime.tasks.task import Task
from runtime.trajectory import Group, Ref, Sample, Sequence, SequenceSummary
from runtime.usercode.containment import OUTPUT_IS_CUT, output_of_code


class RolloutHost:
    """Runs many Agent Loops on one event loop. Their tokens go to the payload store; the driver gets summaries."""

    def __init__(
        self,
        spec: RunSpec,
        model_folder: Path,
        engine: InferenceEngine,
        store: PayloadStore,
        teachers: Teachers | None = None,
        tokenizer: Any = None,
        task_media: TaskMedia | None = None,
    ) -> None:
        self._spec = spec
        self._engine = MeteredEngine(engine)
        self._store = store
        self._teachers = teachers
        self._model_folder = model_folder
        self._shelf = MediaShelf(load_processor(spec.model, model_folder), store, task_media)
        self.media_kind = self._shelf.kind
        self.loops = Loops(spec, model_folder, self._engine, tokenizer, self._shelf)
        self.tokenizer = self.loops.tokenizer
        self.documents = DocumentFormat(self.tokenizer, spec.sampling.max_context)
        self._grading: set[Activity] = set()

    async def start(self) -> None:
        await self.loops.start()

    async def check(self, samples: dict[str, list[Task]], is_launch: bool) -> list[CheckFinding]:
        positions = context_limit(self._model_folder) if (self._model_folder / "config.json").exists() else None
        checks = [check_source(self.loops, s, samples[s.name], positions, is_launch) for s in self._spec.all_sources]
        results = await asyncio.gather(check_judges(self._spec, samples), *checks)
        return [finding for findings in results for finding in findings]

    async def cut_documents(self, documents: list[Task]) -> list[Task]:
        return await asyncio.to_thread(lambda: [one for task in documents for one in self.documents.windows_of(task)])

    async def overlong_prompts(self, source: str, tasks: list[Task], is_held_out: bool) -> dict[int, int]:
        spec = next(each for each in self._spec.all_sources if each.name == source)
        return await asyncio.to_thread(overlong_prompts, self.loops, spec, tasks, is_held_out)

    async def roll_out(self, sample: Sample) -> Group:
        loop = self.loops.find(sample.source, sample.harness)
        seeds = [derive_seed(sample.seed, index) for index in range(sample.group_size)]
        if sample.objective.is_supervised:
            seeds = seeds[:1]
        sequences = await asyncio.gather(*(self._sequence(loop, sample, seed) for seed in seeds))
        return await self._graded(sample, sequences)

    async def examine(self, group: Group, bindings: tuple[Binding, ...]) -> Group:
        sample = replace(group.sample, bindings=bindings)
        first = group.sequences[0]
        seen = {*first.hits, *first.rule_errors}
        missing = [binding.rule for binding in bindings if binding.rule and binding.rule.key not in seen]
        if not missing:
            return replace(group, sample=sample)

        async def with_findings(sequence: Sequence) -> Sequence:
            with charging(dict(sequence.judge_usage)) as usage:
                findings = await self.loops.detector.examine(missing, sequence, sample.task, sample.source)
            return replace(sequence, findings=sequence.findings | findings, judge_usage=dict(usage))

        # Stored anew, so that the trajectory viewer can show where the new rules hit.
        sequences = await asyncio.gather(*map(with_findings, await _fetch(group)))
        return await self._graded(sample, sequences)

    async def loads(self) -> dict[str, Load]:
        loads = defaultdict[str, Load](Load)
        for activity in self.loops.in_flight:
            loads[activity.sample.source] += Load(1, activity.awaits == "model", activity.context_tokens)
        return dict(loads)

    async def engine_traffic(self) -> tuple[int, int]:
        return self._engine.waiting, self._engine.answered

    async def extend_deadlines(self, seconds: float) -> None:
        self.loops.extend_deadlines(seconds)

    async def save_group(self, url: str, group: Group) -> None:
        sequences = await _fetch(group)
        files = {name: await file.fetch() for sequence in sequences for name, file in sequence.media.items()}
        await asyncio.to_thread(write_group, url, group.sample, sequences, files)

    async def load_group(self, url: str, sample: Sample) -> Group:
        stored = await asyncio.to_thread(read_group, url, sample.task, self._store)
        return await self._stored(replace(sample, harness=stored.harness, bindings=()), stored.sequences)

    async def oldest_work(self) -> list[Waiting]:
        groups = dict[int, Activity]()
        for activity in sorted(self.loops.in_flight | self._grading, key=lambda a: a.since):
            groups.setdefault(activity.sample.seed, activity)
        return [activity.report() for activity in islice(groups.values(), OLDEST_REPORTED)]

    async def write_trajectories(self, url: str, entries: list[tuple[Ref[Sequence], Account]]) -> list[Place]:
        return await write_trajectories(url, entries)

    async def write_phrases(self, url: str, entries: list[tuple[Ref[Sequence], SampledRollout]]) -> None:
        sampled = [(rollout, await payload.fetch()) for payload, rollout in entries]
        await asyncio.to_thread(lambda: StepPhrases.of(sampled).write(url))

    async def close(self) -> None:
        await self.loops.close()

    async def _sequence(self, loop: AgentLoop, sample: Sample, seed: int) -> Sequence:
        objective = sample.objective
        if objective.runs_episodes:
            sequence = await loop.run(sample, seed)
        else:
            sequence = await self._without_episode(loop, sample, seed)
            rules = [binding.rule for binding in sample.bindings if binding.rule]
            sequence.findings = await self.loops.detector.examine(rules, sequence, sample.task, sample.source)
        teacher = teacher_of(objective)
        if teacher and sequence.reward.value is not None:
            assert self._teachers is not None, "A run that names a teacher has loaded it."
            await add_teacher_scores(self._teachers, teacher, sequence)
        return sequence

    async def _without_episode(self, loop: AgentLoop, sample: Sample, seed: int) -> Sequence:
        if sample.objective.kind == "documents":
            return self.documents.sequence_of(sample.task)
        return await (write_one_turn(loop, sample, seed) if sample.objective.prefixes else demonstrate(loop, sample))

    async def _graded(self, sample: Sample, sequences: list[Sequence]) -> Group:
        """Runs the group's graders, and stores it.

        Other groups are sampled meanwhile, so a slow grader only makes this one older.
        """
        environment = self.loops.find(sample.source, sample.harness).environment
        activity = Activity(sample, awaits="grader", detail="the whole group")
        self._grading.add(activity)
        try:
            await grade_group(FinishedGroup(sample, sequences, environment))
        finally:
            self._grading.remove(activity)
        return await self._stored(sample, sequences)

    async def _stored(self, sample: Sample, sequences: list[Sequence]) -> Group:
        # On a thread: a full store blocks its writer, and that must not stall the other tenants.
        summaries = await asyncio.to_thread(lambda: [SequenceSummary.of(s, self._store.put(s)) for s in sequences])
        notices: tuple[str, ...] = (OUTPUT_IS_CUT,) if output_of_code().is_cut else ()
        notices += tuple({UNCHECKED.format(source=sample.source, why=s.unchecked) for s in sequences if s.unchecked})
        return Group(sample, summaries, _excerpt(sequences[0]), notices + self._shelf.notices)


async def _fetch(group: Group) -> list[Sequence]:
    return await asyncio.gather(*(summary.payload.fetch() for summary in group.sequences))


def _excerpt(sequence: Sequence) -> str:
    """Returns a Sequence in one line, from the task's last message on."""
    segments = sequence.segments
    first_turn = next((index for index, segment in enumerate(segments) if segment.sampled), len(segments))
    texts = (with_short_marks(segment.text[:1000]) for segment in segments[max(first_turn - 1, 0) :])
    turns = [shorten(text, 160, placeholder=" …") for text in texts]
    reward = sequence.reward.cause if sequence.reward.value is None else f"reward {sequence.reward.value:g}"
    if len(turns) > 6:
        turns = [*turns[:3], "…", *turns[-2:]]
    return f"{' → '.join(turns)} [{reward}]"
