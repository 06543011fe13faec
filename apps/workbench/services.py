"""Starts the jobs that try a spec or measure a checkpoint. Each checks its input at once, before it is queued."""

from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from django.core.files.uploadedfile import UploadedFile

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.common.errors import Conflict
from apps.datasets.services import recommended_for
from apps.jobs.services import cancel_job, start_job
from apps.metrics.services.recording import record_late_metrics
from apps.metrics.services.series import read_series, tag_names
from apps.runs import history
from apps.runs.lineage import has_discarded_weights
from apps.runs.models import Job, Run
from apps.runs.services.checkpoints import find_checkpoint
from apps.runs.services.code import with_current_code
from apps.runs.services.creation import spec_at
from apps.runs.services.resolution import resolve_spec
from apps.trajectories.services import sequences_of
from apps.trajectories.stored import as_stored
from runtime.errors import InputError, suggest
from runtime.jobs import scores
from runtime.jobs.evaluation import EvaluationOptions, EvaluationResult
from runtime.jobs.export import ExportOptions
from runtime.jobs.kinds import JOBS, load_kind
from runtime.jobs.model_card import scores_at
from runtime.jobs.playground import MEDIA_KIND, READY, PlaygroundOptions, Question
from runtime.jobs.regrade import RegradeOptions
from runtime.jobs.request import JobOptions
from runtime.jobs.settings import choose_source, for_one_source, named
from runtime.jobs.trial import TrialOptions
from runtime.media.errors import MediaError
from runtime.media.item import LARGEST_BYTES, Media
from runtime.spec import RunSpec, parse_spec
from runtime.spec.base import validate
from runtime.spec.loading import source_blocks
from runtime.spec.recommended import changes_for_dataset
from runtime.spec.references import is_reference
from runtime.spec.sources import DataSpec
from runtime.spec.tasks import TaskSpec


def start_trial(actor: User, spec: Any, options: Mapping[str, Any], cluster: str | None = None) -> Job:
    """Queues a few rollouts of a spec, with no training."""
    require(actor, Role.OPERATOR)
    resolved = resolve_spec(spec)
    chosen = validate(TrialOptions, options)
    return start_on_spec(actor, chosen, resolved.spec, resolved.dataset_urls, cluster=cluster)


def start_by_name(
    actor: User, run: Run, kind: str, step: int, options: Mapping[str, Any], cluster: str | None = None
) -> Job:
    """Queues a job of a kind that has no route of its own. It gets the run's spec, tasks and checkpoint."""
    require(actor, Role.OPERATOR)
    kinds = [name for name in JOBS.paths if load_kind(name).starts_by_name]
    if kind not in kinds:
        hint = suggest(kind, kinds) if kinds else "Each built-in kind has a route of its own."
        raise InputError(f"No kind of job named '{kind}' is started in this way. {hint}")
    chosen = validate(load_kind(kind).options, options)
    return start_on_spec(actor, chosen, spec_now(run), run.dataset_urls, run=run, step=step, cluster=cluster)


def start_evaluation(
    actor: User,
    run: Run,
    step: int,
    source: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    cluster: str | None = None,
) -> Job:
    """Queues the scoring of a checkpoint, or of the base model at step 0.

    It is made under today's rules, whichever step it is, so that hit rates can be compared.
    """
    require(actor, Role.OPERATOR)
    today = spec_now(run)
    changes = dict(overrides or {})
    if "arms" in changes:
        changes = {"harness": {}} | changes  # They take the place of all of the source's own, as a harness does.
    resolved = resolve_spec(for_one_source(today, source, _suiting_its_dataset(today, source, changes) | changes))
    resolved.spec.check_can_continue(today)
    chosen = named(validate(EvaluationOptions, options or {}), resolved.spec)
    if chosen.name in [own.name for own in today.all_sources]:
        raise InputError(f"'{chosen.name}' is the curve of the run's own evaluations. Choose another name.")
    return start_on_spec(actor, chosen, resolved.spec, resolved.dataset_urls, run=run, step=step, cluster=cluster)


def _suiting_its_dataset(spec: RunSpec, source: str | None, changes: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings that an evaluation takes from its dataset, if that is not the one which the source reads."""
    own = choose_source(spec, source)
    changed = source_blocks(for_one_source(spec, source, changes))
    try:
        data = validate(DataSpec, changed[0].get("data") if changed else None)
        recommended = {} if data == own.data else recommended_for(data)
    except InputError:
        return {}  # The check of the whole spec says what is wrong, and where.
    return changes_for_dataset(own.model_dump(mode="json"), recommended)


def record_evaluation(job: Job, result: EvaluationResult) -> EvaluationResult:
    """Adds the scores of an evaluation that has just finished to its run's charts."""
    run = Run.objects.select_for_update(of=["self"]).get(jobs=job)
    # If the run has since gone back past that step, the score is of weights that are no longer on its curve.
    record_late_metrics(run, job.input["step"], scores.benchmark_metrics(result), as_of=job.created)
    return result


def start_comparison(actor: User, run: Run, step: int, other: Run, other_step: int, **how: Any) -> tuple[Job, Job]:
    """Queues two evaluations that differ only in their models. `how` is as for `start_evaluation`."""
    if other_step:
        find_checkpoint(other, other_step)  # Before the first is queued.
    theirs = spec_now(other)
    first = start_evaluation(actor, run, step, **how)
    same = first.request
    assert isinstance(same.spec, RunSpec)
    try:
        second = start_on_spec(
            actor,
            EvaluationOptions.model_validate(same.options),
            same.spec.model_copy(update={"model": theirs.model, "lora": theirs.lora}),
            same.dataset_urls,
            run=other,
            step=other_step,
            about={"against": first.pk},
            cluster=how.get("cluster"),
        )
    except InputError:
        cancel_job(actor, first)
        raise
    return first, second


def compare(first: Job, second: Job, seed: int = 0) -> dict[str, Any]:
    """Returns the second evaluation less the first. `seed` draws the sample of transcripts."""
    for job in (first, second):
        if (job.kind, job.status) != ("evaluation", Job.Status.FINISHED):
            raise Conflict(f"{job} is not a finished evaluation.")
    return scores.compare(first.folder.read_lines("tasks"), second.folder.read_lines("tasks"), seed)


def start_regrade(
    actor: User,
    run: Run,
    source: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    cluster: str | None = None,
) -> Job:
    """Queues the grading of stored rollouts with the code as it is now, unless an override names a snapshot."""
    require(actor, Role.OPERATOR)
    today = spec_now(run)
    overrides = dict(overrides or {})
    if other := [path for path in overrides if path.split(".")[0] not in ("environment", "code")]:
        raise InputError(f"Regrading can change only 'environment' and 'code', not '{other[0]}'.")
    resolved = resolve_spec(for_one_source(today, source, with_current_code(today) | overrides))
    (chosen,) = resolved.spec.sources
    if is_reference(chosen.environment.kind):
        raise InputError("An environment's state is not stored, so it cannot grade again. Use a reward function.")
    stored = [as_stored(sequence) for sequence in sequences_of(run).filter(source=chosen.name)]
    if not stored:
        raise Conflict(f"{run} has kept no rollout of '{chosen.name}' yet.")
    options = RegradeOptions(steps_url=run.steps_url, rollouts=stored)
    spec = TaskSpec(sources=resolved.spec.sources, code=resolved.spec.code)
    return start_on_spec(actor, options, spec, resolved.dataset_urls, run=run, cluster=cluster)


def start_export(
    actor: User, run: Run, step: int, merge: bool = False, cluster: str | None = None, float32: bool = False
) -> Job:
    """Queues the writing of a checkpoint as a Hugging Face folder, with a card that lists its scores."""
    require(actor, Role.OPERATOR)
    find_checkpoint(run, step)
    series = read_series(run, [tag for tag in tag_names(run) if tag.startswith("eval/")])
    by_step = {at: {tag: v for tag, found in series.items() if (v := found.at(at)) is not None} for at in (0, step)}
    changes = [
        f"From step {after.applied_step}: {history.describe(before, after)}"
        for before, after in history.in_pairs(run)
        if before and history.differences(before, after) and (after.applied_step or step + 1) <= step
    ]
    options = ExportOptions(merge=merge, float32=float32, name=run.name, scores=scores_at(by_step), changes=changes)
    return start_on_spec(actor, options, parse_spec(spec_at(run, step)), {}, run=run, step=step, cluster=cluster)


def open_playground(actor: User, run: Run, step: int, cluster: str | None = None) -> Job:
    """Queues a playground on a checkpoint, or returns the one that is already open on it."""
    require(actor, Role.OPERATOR)
    for job in run.jobs.filter(kind="playground", input__step=step, status__in=Job.UNDER_WAY):
        if not has_discarded_weights(job):
            return job
    options = PlaygroundOptions()
    return start_on_spec(actor, options, spec_now(run), run.dataset_urls, run=run, step=step, cluster=cluster)


def playground_spec(job: Job) -> RunSpec:
    """Returns the spec that a playground was opened with."""
    spec = job.request.spec
    assert isinstance(spec, RunSpec)
    return spec


def ask(actor: User, job: Job, question: Mapping[str, Any]) -> str:
    """Puts a question to a playground, and returns the id under which the answer will appear."""
    _check_may_talk(actor, job)
    sources = [source.name for source in playground_spec(job).sources]
    checked = validate(Question, {"source": sources[0], **question})
    if checked.source not in sources:
        raise InputError(f"The run has no source named '{checked.source}'. {suggest(checked.source, sources)}")
    name = uuid4().hex
    job.folder.write(f"questions/{name}", checked.model_dump())
    return name


def attach(actor: User, job: Job, file: UploadedFile) -> Media:
    """Checks an image or a recording, and stores it for a playground's questions to refer to."""
    _check_may_talk(actor, job)
    if job.phase != READY:
        raise Conflict("This playground is still loading its model. Attach the file when it is ready.")
    if (file.size or 0) > LARGEST_BYTES:
        raise InputError(f"{file.name} is over the limit of {LARGEST_BYTES >> 20} MiB. Make it smaller.")
    try:
        media = Media.of(file.read())
    except MediaError as error:
        raise InputError(f"{file.name} {error}") from None
    if media.kind != job.folder.read(MEDIA_KIND):
        raise InputError(f"{file.name} is {media.kind} content, which this run's model does not take.")
    job.folder.media.put(media)
    return media


def _check_may_talk(actor: User, job: Job) -> None:
    require(actor, Role.OPERATOR)
    if job.kind != "playground" or job.status not in Job.UNDER_WAY:
        raise Conflict("This playground is closed. Open it again from the run's checkpoints.")


def answer_to(job: Job, name: str) -> dict[str, Any] | None:
    """Returns a playground's answer to a question, or None while it is being written."""
    if not name.isalnum() or job.folder.read(f"questions/{name}") is None:
        raise InputError("No such question was asked.")
    closed = None if job.status in Job.UNDER_WAY else {"turns": [], "error": job.error or "The playground has closed."}
    return job.folder.read(f"answers/{name}") or closed


def spec_now(run: Run) -> RunSpec:
    """Returns a run's spec as it is today, or raises Conflict if the run was not trained here."""
    if run.external:
        raise Conflict(f"{run} was not trained here, so this server has none of its weights or tasks.")
    return parse_spec(spec_at(run, None))


def start_on_spec(
    actor: User,
    options: JobOptions,
    spec: RunSpec | TaskSpec,
    dataset_urls: Mapping[str, str],
    *,
    run: Run | None = None,
    step: int = 0,
    about: Mapping[str, Any] | None = None,
    cluster: str | None = None,
) -> Job:
    """Queues a job that has a spec. Its `input` names its step, its source, its main options, and `about`."""
    summary = {"step": step, "source": spec.sources[0].name}
    summary |= options.model_dump(include={"name", "merge", "split"}) | dict(about or {})
    return start_job(
        actor, options, run=run, step=step, spec=spec, dataset_urls=dataset_urls, about=summary, cluster=cluster
    )
