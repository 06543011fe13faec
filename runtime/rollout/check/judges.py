"""Checks that the judges which a run needs give an answer, and take the media of its tasks."""

import asyncio
from collections.abc import Iterator
from http import HTTPStatus

from rollhouse.events import CheckFinding, CheckLevel
from runtime.errors import InputError
from runtime.judges.client import Judge, JudgeError, JudgeUnreachable, configured_judges, load_sdk
from runtime.judges.needs import judges_needed, judges_of_source, probe_judge
from runtime.media.marks import kind_of
from runtime.spec import RunSpec
from runtime.tasks.task import Task

ANSWER_SECONDS = 30
# For each kind of media: what the tasks have, and the setting of a judge that takes it.
SENSES = {"image": ("images", "sees_images"), "audio": ("audio", "hears_audio")}


async def check_judges(spec: RunSpec, samples: dict[str, list[Task]]) -> list[CheckFinding]:
    """Asks each judge one small question, and compares what it takes with some of each source's tasks."""
    judges = configured_judges()
    try:
        needed = judges_needed(spec, judges)
    except InputError as error:
        # A new run has been refused by now. One that resumes may no longer use the judge.
        return [CheckFinding(level="error", topic="judges", text=str(error))]
    if needed:
        await asyncio.to_thread(load_sdk)
    answers = await asyncio.gather(*(_ask(judges[name], users) for name, users in needed.items()))
    return [*answers, *_media_not_taken(spec, samples, judges)]


def _media_not_taken(spec: RunSpec, samples: dict[str, list[Task]], judges: dict[str, Judge]) -> Iterator[CheckFinding]:
    for source in spec.all_sources:
        kinds = {kind_of(name) for task in samples[source.name] for name in task.media}
        for name in sorted(judges_of_source(spec, source, judges)):
            for kind in sorted(kinds - judges[name].media_kinds):
                media, setting = SENSES[kind]
                text = (
                    f"The tasks have {media}, but the judge '{name}' is not given any, and so goes by the text alone."
                )
                cure = f"If its model takes {media}, turn on {setting} on the Judges page, or in ROLLHOUSE_JUDGES."
                yield CheckFinding(level="warning", topic="judges", source=source.name, text=text, cure=cure)


async def _ask(judge: Judge, users: str) -> CheckFinding:
    try:
        await probe_judge(judge, ANSWER_SECONDS)
    except JudgeError as error:
        # Never a blocker: a judge may come back, and a run that cannot do without it pauses until then.
        is_down = isinstance(error, JudgeUnreachable) and error.status != HTTPStatus.TOO_MANY_REQUESTS
        level: CheckLevel = "error" if is_down else "warning"
        text = f"'{judge.name}', which {users} needs, failed a test question: {str(error).rstrip('.')}."
        cure = "Check its address, key and model on the Judges page, or in ROLLHOUSE_JUDGES."
        return CheckFinding(level=level, topic="judges", text=text, cure=cure)
    return CheckFinding(level="ok", topic="judges", text=f"'{judge.name}' answers.")
