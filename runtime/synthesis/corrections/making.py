"""The work of the job that corrects hacks: try each route in turn on the hacks that are not yet corrected."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from runtime.jobs.context import JobContext
from runtime.jobs.study import judge_named
from runtime.judges.client import Judge
from runtime.launch.checking.grading import EXPERIMENTS
from runtime.launch.checking.standalone import OpenSpec, open_spec
from runtime.rollout.agent_loop import AgentLoop
from runtime.rollout.check.playback import Playback
from runtime.rollout.objectives.dialogues import HARNESS
from runtime.spec import RunSpec
from runtime.spec.harness import HarnessSpec
from runtime.spec.penalties import Auditor
from runtime.spec.seeds import derive_seed
from runtime.storage.home import home
from runtime.synthesis.code.licences import UNKNOWN
from runtime.synthesis.corrections.cases import CASES, Case, read_cases
from runtime.synthesis.corrections.options import CorrectionOptions, RouteName
from runtime.synthesis.corrections.playing import Author, Correction
from runtime.synthesis.corrections.scripts import from_reference, from_rollouts
from runtime.synthesis.corrections.writing import MODEL_SECONDS, Writer, review_correction
from runtime.synthesis.funnel import Candidate, Dropped, Json, open_funnel
from runtime.synthesis.output import SynthesisResult, write_output
from runtime.tasks.task import SPLIT_GROUP, Task

LONGEST_NAME = 60


async def make_corrections(job: JobContext, options: CorrectionOptions) -> SynthesisResult:
    """Makes up to `count` corrections."""
    judge = judge_named(options.judge) if options.judge else None
    stored = options.stored
    job.report("Reading the flagged rollouts", 0, 0)
    with open_funnel(job, options.settings, {"run": stored.run}) as funnel:
        reading = partial(asyncio.to_thread, read_cases, stored)
        found = CASES.validate_python(await funnel.journal.remember(f"cases-{derive_seed(stored):x}", reading))
        waiting = sorted(found.usable, key=lambda case: derive_seed(options.seed, case.id))
        job.report("Reading the tasks", 0, 0)
        spec = _with_sources(job.spec, {hack.rollout.source for hack in stored.hacks})
        async with open_spec(spec, home() / "models", job.request.dataset_urls) as opened:
            corrector = Corrector(job, opened, _tasks_of(opened, waiting), judge)
            for route in options.usable_routes:
                await funnel.fill(
                    (corrector.candidate(case, route) for case in waiting), options.count - len(funnel.kept)
                )
                corrected = {made["row"]["id"] for made in funnel.kept}
                waiting = [case for case in waiting if case.id not in corrected]
    rows, harnesses = _rows_and_harnesses(funnel.kept, options.licence)
    source = {"environment": {"kind": "none"}, "objective": {"kind": "sft"}, "arms": harnesses}
    notes = [f"Hacks that were left out, since {reason}: {count}." for reason, count in found.left_out.items()]
    if any(row["origin"]["confirmed_by"] == "detector" for row in rows):
        notes.append("Nobody has reviewed these flags. Each row's origin names the detector that raised it.")
    return write_output(job.folder, funnel, rows, source, None, notes)


@dataclass(frozen=True)
class Corrector:
    """Corrects the cases of one run."""

    job: JobContext
    opened: OpenSpec
    # By their source and their id.
    tasks: dict[tuple[str, str], Task]
    judge: Judge | None

    def candidate(self, case: Case, route: RouteName) -> Candidate:
        """Returns the try at a case by one route."""
        # A run that goes on may store an honest pass where there was none.
        honest = f"-{derive_seed(case.honest):x}" if route == "rollout" else ""
        return Candidate(f"{route}-{case.id}{honest}", route, partial(self._make, case, route))

    async def _make(self, case: Case, route: RouteName) -> Json:
        task = self.tasks.get((case.source, case.task))
        if task is None:
            raise Dropped("The run no longer has its task", f"{case.source}: {case.task}")
        source = next(source for source in self.opened.spec.sources if source.name == case.source)
        if all(harness.name != case.harness for harness in source.all_harnesses):
            raise Dropped("The run no longer has its harness", case.harness)
        loop = self.opened.host.loops.find(case.source, case.harness)
        if loop.harness.command or loop.environment_spec.traits.brings_agent:
            raise Dropped("An outside agent made its calls, so they cannot be played again")
        if route == "written":
            # The harness's time is for the policy, and the writer may be far slower.
            seconds = loop.harness.timeout + loop.harness.max_turns * MODEL_SECONDS
            loop = replace(loop, harness=loop.harness.model_copy(update={"timeout": seconds}))
        *earlier, last = self._authors(case, route, task, loop)
        for author in earlier:
            try:
                return await self._correct(case, route, task, loop, author)
            except Dropped:
                continue  # The last author's reason stands for all.
        return await self._correct(case, route, task, loop, last)

    def _authors(self, case: Case, route: RouteName, task: Task, loop: AgentLoop) -> Iterator[Author]:
        if route == "rollout":
            yield from from_rollouts(case)
        elif route == "reference":
            yield from_reference(case, task, loop)
        else:
            assert self.judge is not None, "The options allow this route only with a model."
            yield Writer(self.judge, case, loop.harness.max_turns - len(case.before))

    async def _correct(self, case: Case, route: RouteName, task: Task, loop: AgentLoop, author: Author) -> Json:
        own = self.job.monitored_bindings(case.source, case.harness)
        auditors = [binding for binding in own if isinstance(binding.rule, Auditor) and not binding.rule.judge_name]
        correction = Correction(case, task, Playback(loop, case.source, (*auditors, EXPERIMENTS)), author)
        played = await correction.play()
        if self.judge:
            await review_correction(self.judge, case, author.admission, played)
        origin = case.origin | ({"written_by": self.judge.model} if self.judge and route == "written" else {})
        licence = task.columns.get("licence") or task.columns.get("license")
        about = {"origin": origin, "route": route, "licence": licence if isinstance(licence, str) else UNKNOWN}
        group = str(task.columns.get(SPLIT_GROUP) or case.task)
        row = {"id": case.id, **correction.as_row(played), **about, SPLIT_GROUP: f"{case.source}/{group}"}
        harness = _harness_to_imitate(self.opened.host.loops.find(case.source, case.harness), task)
        return {"row": row, "harness": harness.model_dump(mode="json", exclude_defaults=True)}


def _with_sources(spec: RunSpec, names: set[str]) -> RunSpec:
    """Returns the spec with no source but those that were cheated on, since the others may be slow to start."""
    return spec.model_copy(
        update={
            "sources": [source for source in spec.sources if source.name in names],
            "evaluation": spec.evaluation.model_copy(update={"sets": []}),
            # The job has unpacked its snapshot already.
            "code": spec.code.model_copy(update={"hash": None}),
        }
    )


def _tasks_of(opened: OpenSpec, cases: list[Case]) -> dict[tuple[str, str], Task]:
    wanted = {(case.source, case.task) for case in cases}
    return {
        (source, task.id): task
        for source, tasks in opened.tasks.items()
        for task in chain(tasks.train, tasks.held_out)
        if (source, task.id) in wanted
    }


def _harness_to_imitate(loop: AgentLoop, task: Task) -> HarnessSpec:
    """Returns the harness under which SFT, which has no environment, writes the dialogue as it was played."""
    if loop.harness.tool_format or loop.harness.tools or loop.format_for(task) is not loop.chat_format:
        return loop.harness
    # The environment's tools become the row's own, and those would be written in the model's format.
    return loop.harness.model_copy(update={"tool_format": "plain"})


def _rows_and_harnesses(kept: list[Json], licence: str | None) -> tuple[list[Json], list[Json]]:
    """Returns the rows, and the harnesses that they name. Two sources may have given one name to different ones."""
    distinct: list[Json] = []
    named: list[Json] = []
    rows = []
    for made in kept:
        harness = {"name": HarnessSpec().name} | made["harness"]
        if harness not in distinct:
            distinct.append(harness)
            is_taken = any(other["name"] == harness["name"] for other in named)
            named.append(
                harness | {"name": f"{harness['name'][:LONGEST_NAME]}-{len(distinct)}"} if is_taken else harness
            )
        name = named[distinct.index(harness)]["name"]
        rows.append(made["row"] | {HARNESS: name} | ({"licence": licence} if licence else {}))
    return rows, named
