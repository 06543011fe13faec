"""Scores one checkpoint on one source, and keeps every transcript for a later comparison."""

from collections import Counter
from functools import partial
from typing import Any, Literal

from pydantic import Field

from runtime.errors import InputError
from runtime.jobs.context import JobContext
from runtime.jobs.kinds import JobKind
from runtime.jobs.request import JobOptions
from runtime.jobs.scores import Scores, summarise
from runtime.jobs.transcripts import keep_transcript
from runtime.loop.evaluation import choose_tasks, roll_out_all
from runtime.media.store import MediaStore
from runtime.spec.base import Name
from runtime.spec.seeds import derive_seed
from runtime.trajectory import Group, Sample


class EvaluationOptions(JobOptions):
    """The settings of an evaluation."""

    kind: Literal["evaluation"] = "evaluation"
    name: Name | None = Field(None, title="Benchmark name")
    """Evaluations under one name make one curve. With none, it is made from the settings."""
    split: Literal["held_out", "train", "all"] = "held_out"
    """`all` suits a dataset that the run never trained on."""
    max_tasks: int = Field(128, ge=1, le=100_000, title="Most tasks")
    """The same ones are taken each time."""
    rollouts: int = Field(4, ge=1, le=1024)
    """Of each task: the n of avg@n, and the largest k of pass@k."""
    temperature: float | None = Field(None, ge=0)
    """0 is greedy. With none, the run's own."""


class EvaluationResult(Scores):
    """The scores, and how they were measured. The transcripts are in the job's `tasks.jsonl`."""

    name: str | None
    step: int
    split: str
    temperature: float
    # How many rollouts could not be graded, and the commonest causes with their counts.
    invalid: int
    causes: dict[str, int]


async def run(job: JobContext, options: EvaluationOptions) -> EvaluationResult:
    """Rolls out the chosen tasks of the spec's one source, and scores them."""
    spec = job.spec
    (source,) = spec.sources
    found = (await job.tasks())[source.name]
    tasks = {"held_out": found.held_out, "train": found.train, "all": [*found.held_out, *found.train]}[options.split]
    if not tasks:
        raise InputError(f"'{source.name}' holds no task out. Choose another split, or another dataset.")
    temperature = spec.sampling.temperature if options.temperature is None else options.temperature
    samples = []
    for index, task in enumerate(choose_tasks(tasks, source.environment, options.max_tasks)):
        harness = source.arm_for(0, 0, task.id)
        sample = Sample(
            source=source.name,
            index=index,
            task=task,
            group_size=options.rollouts,
            temperature=temperature,
            # From the task alone, so that two checkpoints meet the same luck.
            seed=derive_seed(task.id, task.fingerprint),
            harness=harness,
            bindings=job.monitored_bindings(source.name, harness),
        )
        samples.append(sample)
    async with job.policy() as policy:
        groups = await roll_out_all(policy.rollouts, samples, partial(job.report, "Rolling out"))
        # On a cluster, the rollouts can be fetched only while the policy is open.
        records = [await _record_of(group, job.folder.media) for group in groups]
    job.folder.write_lines("tasks", records)
    invalid = [rollout for record in records for rollout in record["rollouts"] if rollout["reward"] is None]
    if len(invalid) == len(records) * options.rollouts:
        raise InputError(f"No rollout could be graded: {invalid[0]['cause']}\n{invalid[0]['traceback']}".strip())
    return {
        **summarise(records, options.rollouts),
        "name": options.name,
        "step": job.request.step,
        "split": options.split,
        "temperature": temperature,
        "invalid": len(invalid),
        "causes": dict(Counter(rollout["cause"] for rollout in invalid).most_common(3)),
    }


async def _record_of(group: Group, store: MediaStore) -> dict[str, Any]:
    sample = group.sample
    sequences = [await summary.payload.fetch() for summary in group.sequences]
    return {
        "task": sample.task.id,
        "fingerprint": sample.task.fingerprint,
        "prompt": sample.task.messages,
        "rollouts": [await keep_transcript(sequence, sample, store) for sequence in sequences],
    }


KIND = JobKind(title="Evaluation of {weights} on {name}", options=EvaluationOptions, run=run)
