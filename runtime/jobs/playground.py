"""Answers questions with a checkpoint, through the harness that it was trained with, until they stop coming."""

import asyncio
import secrets
import time
from dataclasses import replace
from typing import Any, Literal, TypedDict

from pydantic import Field

from runtime.errors import InputError
from runtime.jobs.context import JobContext, Policy
from runtime.jobs.kinds import JobKind
from runtime.jobs.request import JobFolder, JobOptions
from runtime.media.item import Media
from runtime.media.marks import names_in
from runtime.media.store import MediaStore
from runtime.spec.base import Section
from runtime.spec.sources import Turn
from runtime.storage import artifacts
from runtime.tasks.task import Task
from runtime.usercode.pool import CodeError

IDLE_SECONDS = 600
POLL_SECONDS = 0.2
# The phase of a playground that takes questions.
READY = "Ready"
# The file in which a playground that is ready says what kind of media its model takes, if any.
MEDIA_KIND = "media_kind"


class PlaygroundOptions(JobOptions):
    """The options of a playground, which has no settings of its own."""

    kind: Literal["playground"] = "playground"


class Question(Section):
    """One request to a playground."""

    source: str
    messages: list[Turn] = Field(min_length=1, max_length=200)
    temperature: float = Field(1.0, ge=0, le=10)


class PlaygroundResult(TypedDict):
    """The number of questions that a playground answered."""

    answered: int


async def run(job: JobContext, options: PlaygroundOptions) -> PlaygroundResult:
    """Answers each file that appears under the job's `questions/` with one of that name under `answers/`."""
    tasks = await job.tasks()
    answered = 0
    async with job.policy() as policy:
        job.folder.write(MEDIA_KIND, policy.media_kind)
        job.report(READY, 0, 0)
        last_answer = time.monotonic()
        while time.monotonic() - last_answer < IDLE_SECONDS:
            for name in _unanswered(job.folder):
                question = Question.model_validate(job.folder.read(f"questions/{name}"))
                task = _with_attachments(tasks[question.source].train[0], question, job)
                job.folder.write(f"answers/{name}", await _answer(policy, question, task, job.folder.media))
                last_answer = time.monotonic()
                answered += 1
            await asyncio.sleep(POLL_SECONDS)
    return {"answered": answered}


def _unanswered(folder: JobFolder) -> list[str]:
    asked = artifacts.file_sizes(f"{folder.url}/questions")
    answered = artifacts.file_sizes(f"{folder.url}/answers")
    return [name.removesuffix(".json") for name in asked if name not in answered and name.endswith(".json")]


def _with_attachments(task: Task, question: Question, job: JobContext) -> Task:
    """Returns the task that sets the environment up, with the items that were attached or that tools have given."""
    store = job.folder.media
    marked = dict.fromkeys(name for turn in question.messages for name in names_in(turn.content))
    attached = [name for name in marked if store.has(name)]
    for name in attached:
        job.task_media.keep(store.read(name))
    return replace(task, media=[*task.media, *attached])


async def _answer(policy: Policy, question: Question, task: Task, store: MediaStore) -> dict[str, Any]:
    messages = [turn.model_dump() for turn in question.messages]
    shown: list[Media] = []
    seed = secrets.randbits(62)
    try:
        turns = await policy.converse(question.source, messages, task, question.temperature, seed, shown.append)
    except (CodeError, InputError) as error:
        return {"turns": [], "error": str(error)}
    for media in shown:
        store.put(media)
    error_text = None if turns else "The dialogue has filled sampling.max_context."
    return {"turns": turns, "error": error_text, "media": [media.name for media in shown]}


KIND = JobKind(title="Playground of {weights}", options=PlaygroundOptions, run=run, is_short_lived=True)
