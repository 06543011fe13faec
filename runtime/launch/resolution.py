"""Checks a spec before anything is launched, and pins what it leaves open. The server and the terminal both use it."""

from collections.abc import Collection, Iterable, Mapping

from runtime.judges.needs import environment_judge, judges_needed
from runtime.launch.preflight import check_tasks, check_trainer, load_source
from runtime.launch.sizes import pin_sizes
from runtime.models import hub
from runtime.models.rope import check_teacher_positions
from runtime.spec import RunSpec
from runtime.spec.mistakes import blaming
from runtime.spec.schema import ModelSpec
from runtime.spec.sources import SourceSpec
from runtime.spec.tasks import TaskSpec
from runtime.telemetry.mirrors import check_mirrors


def check_judges(spec: RunSpec | TaskSpec, registered: Collection[str]) -> None:
    """Checks that every judge that the spec needs is registered."""
    if isinstance(spec, RunSpec):
        judges_needed(spec, registered)
    else:
        for source in spec.sources:
            environment_judge(source.environment, registered, f"the source '{source.name}'")


def check_sources(sources: Iterable[SourceSpec]) -> None:
    """Checks that the tasks of files and built-in sets can be read and graded.

    It runs none of the user's code, so the tasks that a function or an environment makes are left to the launched
    process.
    """
    for source in sources:
        if source.data.is_made_at_launch:
            check_tasks(source, [])
        else:
            load_source(source)


def pin_for_sampling(spec: RunSpec) -> RunSpec:
    """Checks the models that sampling loads, and returns the spec with its policy pinned to a commit."""
    for name in spec.inference.backend.helper_models(spec.inference):
        hub.pin_revision(ModelSpec(name=name))  # A draft model only proposes tokens, so it may be quantised.
    with blaming("model.name"):
        return spec.model_copy(update={"model": hub.pin_model(spec.model)})


def pin_for_training(spec: RunSpec, dataset_sizes: Mapping[str, int] | None = None) -> RunSpec:
    """Does what `pin_for_sampling` does, pins the teachers and the run's length, and checks the mirrors and trainer.

    `dataset_sizes` gives the training tasks of each source that names a server's dataset.
    """
    check_mirrors(spec.mirror)
    spec = pin_sizes(spec, dataset_sizes or {})
    sources = [_with_teacher_pinned(source, spec) for source in spec.sources]
    spec = pin_for_sampling(spec.model_copy(update={"sources": sources}))
    check_trainer(spec)
    return spec


def _with_teacher_pinned(source: SourceSpec, spec: RunSpec) -> SourceSpec:
    objective = source.objective
    if objective.teacher is None:
        return source
    teacher = hub.pin_model(ModelSpec(name=objective.teacher, revision=objective.teacher_revision))
    if spec.model.rope_scaling.given:
        check_teacher_positions(hub.read_config(teacher), teacher.name, spec.sampling.max_context)
    return source.model_copy(update={"objective": objective.model_copy(update={"teacher_revision": teacher.revision})})
