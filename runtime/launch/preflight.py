"""Checks that need no engine, so that bad input is refused in seconds and before anything is made."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import aclosing
from itertools import chain
from typing import Any

from runtime import plugins
from runtime.environments.loading import make_registered
from runtime.errors import InputError, suggest
from runtime.launch.senses import config_before_loading, fit_encoder
from runtime.media.item import Keep, keep_nothing
from runtime.media.marks import Kind, kind_of
from runtime.models import hub
from runtime.models.families import check_family
from runtime.rollout.objectives.dialogues import check_dialogue, prefixes_of
from runtime.sandbox.opening import check_sandbox
from runtime.spec import RunSpec
from runtime.spec.harness import HarnessSpec
from runtime.spec.objective import ObjectiveSpec
from runtime.spec.penalties import Binding
from runtime.spec.references import is_reference
from runtime.spec.sources import SourceSpec
from runtime.spec.tasks import TaskSpec
from runtime.tasks import rows
from runtime.tasks.documents import check_document
from runtime.tasks.examples import DOMAINS
from runtime.tasks.spool import TaskSpool
from runtime.tasks.store import load_all_held_out, load_tasks
from runtime.tasks.task import Task, TaskSet
from runtime.usercode.pool import CodeError, CodePool, as_refusal

# The settings of a harness that describe an agent. The others are limits, or say how calls are written.
AGENT_SETTINGS = ("command", "tools", "system_prompt", "example", "context", "protocol")


def check_tasks(source: SourceSpec, tasks: Iterable[Task]) -> None:
    """Refuses the first task that the source's objective cannot learn from, or its environment cannot grade."""
    # Only the user's code knows what it needs.
    is_own = source.environment.reward or is_reference(source.environment.kind)
    environment = None if is_own else plugins.ENVIRONMENTS.load(source.environment.kind)(source.environment)
    if source.environment.traits.brings_agent:
        _check_nothing_is_ignored(source)
    for task in tasks:
        if problem := _problem_in_learning(source.objective, task):
            raise InputError(f"Task '{task.id}' of {source.label} cannot be learnt from: {problem}.")
        if environment and (problem := environment.check(task)):
            raise InputError(f"Task '{task.id}' of {source.label} cannot be graded: {problem}.")


def _problem_in_learning(objective: ObjectiveSpec, task: Task) -> str | None:
    if objective.kind == "documents":
        return check_document(task)
    return None if objective.runs_episodes else check_dialogue(task, needs_a_turn=objective.kind == "sft")


def check_trainer(spec: RunSpec) -> None:
    """Refuses a pinned model that the trainer cannot train. A built-in one is checked by the trainer itself."""
    if spec.model.name not in hub.BUILT_IN:
        config = hub.read_config(spec.model)
        spec.trainer.backend.check_model(spec, config)
        check_family(spec, config)
    fit_encoder(spec, {}, config_before_loading(spec))


def check_judges(bindings: Iterable[Binding], judges: Collection[str]) -> None:
    """Refuses a penalty whose judge is not among those that are registered."""
    for binding in bindings:
        if binding.rule and (name := binding.rule.judge_name) and name not in judges:
            raise InputError(f"The penalty '{binding.name}' needs a judge named '{name}'. {suggest(name, judges)}")


def load_source(
    source: SourceSpec, dataset_url: str | None = None, made: Sequence[Any] = (), keep: Keep = keep_nothing
) -> TaskSet:
    """Loads and checks one source's tasks. `made` is what its data function or its environment made."""
    media_kinds: set[Kind] = set()

    def noting_media(task: Task) -> Task:
        media_kinds.update(map(kind_of, task.media))
        return task

    def warn(note: str) -> None:
        # Advice that the source already follows is no warning.
        if not note.endswith(rows.advice_to_grade_with(source.environment.kind)):
            rows.logger.warning(note)

    load = load_tasks if source.is_trained_on else load_all_held_out
    tasks = load(source.data, dataset_url, made, warn, keep)
    check_tasks(source, map(noting_media, chain(tasks.train, tasks.held_out)))
    train = tasks.train
    if source.objective.prefixes:
        prefixes = (prefix for task in tasks.train for prefix in prefixes_of(task))
        train = TaskSpool.of(prefixes) if isinstance(tasks.train, TaskSpool) else list(prefixes)
    return TaskSet(train, tasks.held_out, frozenset(media_kinds))


async def load_sources(
    spec: RunSpec | TaskSpec, dataset_urls: Mapping[str, str], keep: Keep = keep_nothing
) -> dict[str, TaskSet]:
    """Loads and checks each source's and set's tasks. It runs the user's code, so it is not for the web process.

    A caller that will roll the tasks out gives the `keep` of a `TaskMedia`.
    """
    pool = CodePool(spec.code)
    tasks = {}
    try:
        for source in spec.all_sources:
            tasks[source.name] = load_source(source, dataset_urls.get(source.name), await _make(source, pool), keep)
            await _check_images(source, tasks[source.name])
    except CodeError as error:
        raise as_refusal("The tasks cannot be made", error) from None
    finally:
        pool.close()
    return tasks


async def _make(source: SourceSpec, pool: CodePool) -> Sequence[Any]:
    """Returns the rows of a source's data function, or the tasks of its environment, if it uses either."""
    data = source.data
    if data.from_environment:
        async with aclosing(make_registered(source.environment)) as environment:
            return await environment.tasks()
    return await pool.call("rows", data.function, data.options, is_slow=True) if data.function else ()


async def _check_images(source: SourceSpec, tasks: TaskSet) -> None:
    """Checks the container engine and the tasks' images, whose absence would fail every episode, one by one."""
    searched = tasks.train or tasks.held_out
    if source.environment.kind in DOMAINS and any(map(_has_image, searched)):
        await check_sandbox(source.environment, chain(tasks.train, tasks.held_out))


def _has_image(task: Task) -> bool:
    return bool(task.columns.get("docker_image") or task.columns.get("build_files"))


def _check_nothing_is_ignored(source: SourceSpec) -> None:
    """Refuses the settings that would have no effect on a source whose environment brings its own agent."""
    default = HarnessSpec()
    ignored = [
        f"harness.{key}"
        for key in AGENT_SETTINGS
        if any(getattr(harness, key) != getattr(default, key) for harness in source.all_harnesses)
    ]
    if source.data.template:
        ignored.append("data.template")
    if ignored:
        raise InputError(
            f"The environment '{source.environment.kind}' of {source.label} brings its own agent, prompts and tools. "
            f"Remove {', '.join(ignored)}."
        )
