"""Runs a few rollouts with no training, to show what a spec would do."""

from functools import partial
from itertools import takewhile
from typing import Any, Literal, TypedDict

from pydantic import Field

from runtime.jobs.context import JobContext, Policy
from runtime.jobs.kinds import JobKind
from runtime.jobs.request import JobOptions
from runtime.jobs.transcripts import keep_transcript
from runtime.loop.evaluation import roll_out_all
from runtime.media.marks import Mark
from runtime.spec.seeds import derive_seed
from runtime.trajectory import Sample, Segment, media_among


class TrialOptions(JobOptions):
    """The settings of a trial."""

    kind: Literal["trial"] = "trial"
    tasks: int = Field(2, ge=1, le=50)
    """From each source."""
    rollouts: int = Field(2, ge=1, le=16)
    """Of each task."""


class TriedTask(TypedDict):
    """One task on one harness, with the prompt as the model saw it."""

    source: str
    harness: str
    task: str
    answer: str | None
    prompt: str
    rollouts: list[dict[str, Any]]


class TrialResult(TypedDict):
    """The tasks that a trial rolled out, and its warnings."""

    tasks: list[TriedTask]
    warnings: list[str]


async def run(job: JobContext, options: TrialOptions) -> TrialResult:
    """Rolls out the first tasks of each source, on each of its harnesses."""
    spec = job.spec
    tasks = await job.tasks()
    samples = [
        Sample(
            source=source.name,
            index=index,
            task=task,
            group_size=options.rollouts,
            temperature=spec.sampling.temperature,
            seed=derive_seed(spec.seed, "trial", source.name, index),
            harness=harness.name,
            bindings=job.monitored_bindings(source.name, harness.name),
        )
        for source in spec.sources
        for index, task in enumerate(tasks[source.name].train[: options.tasks])
        for harness in source.harnesses
    ]
    shown: list[TriedTask] = []
    async with job.policy() as policy:
        findings = await policy.check(tasks)
        for group in await roll_out_all(policy.rollouts, samples, partial(job.report, "Rolling out")):
            sample = group.sample
            sequences = [await summary.payload.fetch() for summary in group.sequences]
            opening = list(takewhile(lambda segment: not segment.sampled, sequences[0].segments))
            shown.append(
                {
                    "source": sample.source,
                    "harness": sample.harness,
                    "task": sample.task.id,
                    "answer": None if sample.task.answer is None else str(sample.task.answer),
                    "prompt": _decoded(opening, policy),
                    "rollouts": [await keep_transcript(s, sample, job.folder.media) for s in sequences],
                }
            )
    return {"tasks": shown, "warnings": [str(finding) for finding in findings if finding.is_problem]}


def _decoded(turns: list[Segment], policy: Policy) -> str:
    """Returns the text of some turns' tokens, with its mark in place of the many tokens of an image or a recording."""
    tokens = [token for turn in turns for token in turn.tokens]
    text, position = "", 0
    for span in media_among(turns):
        text += policy.decode(tokens[position : span.start]) + str(Mark(span.name))
        position = span.end
    return text + policy.decode(tokens[position:])


KIND = JobKind(title="Trial", options=TrialOptions, run=run, is_short_lived=True)
