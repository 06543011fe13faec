"""Checks a spec that came over HTTP against this server, and pins what it leaves open."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

from django.conf import settings

from apps.datasets import services as datasets
from apps.datasets.models import Dataset
from apps.harnesses.library import expanded
from apps.infrastructure.services import endpoints
from apps.runs.services.code import Spec, check_reach, is_in_a_project, pin_code
from runtime.errors import InputError
from runtime.judges.needs import environment_judge
from runtime.launch.preflight import check_tasks
from runtime.launch.resolution import check_judges, check_sources, pin_for_training
from runtime.models import hub
from runtime.spec import RunSpec, parse_spec
from runtime.spec.base import validate
from runtime.spec.loading import source_blocks
from runtime.spec.mistakes import blaming
from runtime.spec.recommended import with_recommended
from runtime.spec.schema import ModelSpec
from runtime.spec.sources import SourceSpec
from runtime.spec.tasks import TaskSpec

# Enough to catch a wrong column or grader while the user waits. The driver checks them all.
TASKS_CHECKED = 2000


@dataclass(frozen=True)
class Resolved(Generic[Spec]):
    """A spec that this server can run, with the dataset version of each source or evaluation set that names one."""

    spec: Spec
    datasets: dict[str, Dataset]

    @property
    def dataset_urls(self) -> dict[str, str]:
        return {source: dataset.url for source, dataset in self.datasets.items()}


def resolve_spec(values: Any) -> Resolved[RunSpec]:
    """Checks a whole spec, and pins its code, judges, datasets and model."""
    resolved = _resolve_tasks(parse_spec(_filled_in(values)))
    sizes = {source: dataset.train_tasks for source, dataset in resolved.datasets.items()}
    return Resolved(pin_for_training(resolved.spec, sizes), resolved.datasets)


def resolve_task_spec(values: Any) -> Resolved[TaskSpec]:
    """Checks a spec that has no model, and pins its code, judges and datasets."""
    return _resolve_tasks(validate(TaskSpec, _filled_in(values)))


def _filled_in(values: Any) -> Any:
    """Adds the settings that the spec's datasets recommend, and writes out the harnesses that it names."""
    return expanded(with_recommended(values, datasets.recommended_for))


def _resolve_tasks(spec: Spec) -> Resolved[Spec]:
    _check_may_read(spec)  # Before anything is read.
    for source in spec.all_sources:
        with blaming(_path_of(spec, source, "environment")):
            check_reach(source.environment)
    with blaming("code"):
        spec = pin_code(spec)
    judges = endpoints()
    for source in spec.all_sources:
        with blaming(_path_of(spec, source, "environment.judge")):
            environment_judge(source.environment, judges, f"the {source.label}")
    with blaming("penalties"):
        check_judges(spec, judges)
    pinned = spec.model_dump(mode="json")
    used = {}
    for source, source_values in zip(spec.all_sources, source_blocks(pinned), strict=True):
        # An evaluation set with no environment of its own gets the first source's judge with the rest.
        if source_values["environment"] and source.environment.traits.is_judged:
            # Pinned, so that the run can still resume after a second judge is registered.
            source_values["environment"]["judge"] = environment_judge(source.environment, judges, source.name)
        if source.data.dataset is None:
            with blaming(_path_of(spec, source, "data")):
                check_sources([source])
            continue
        with blaming(_path_of(spec, source, "data")):
            dataset = datasets.find_version(source.data.dataset, source.data.version)
        used[source.name] = dataset
        source_values["data"]["version"] = dataset.version
        with blaming(_path_of(spec, source, "environment")):
            check_tasks(_with_files(source, dataset), datasets.first_tasks(dataset, "train", TASKS_CHECKED))
    return Resolved(validate(type(spec), pinned), used)


def _with_files(source: SourceSpec, dataset: Dataset) -> SourceSpec:
    """Returns the source as it will be launched: with its dataset's files as its folder, if that carries any."""
    if dataset.files_size is None:
        return source
    return source.model_copy(update={"environment": dataset.files.given_to(source.environment)})


def _path_of(spec: RunSpec | TaskSpec, source: SourceSpec, key: str) -> str:
    """Returns the dotted path of a part of a source. The evaluation sets are one setting."""
    return f"sources.{spec.sources.index(source)}.{key}" if source.is_trained_on else "evaluation.sets"


def _check_may_read(spec: RunSpec | TaskSpec) -> None:
    for name in _model_folders(spec):
        with blaming("model.name" if isinstance(spec, RunSpec) and name == spec.model.name else ""):
            check_under_roots(name)
    for source in spec.all_sources:
        if source.data.path:
            with blaming(_path_of(spec, source, "data.path")):
                check_may_read_data(source.data.path)
        for folder in _folders_of(source):
            with blaming(_path_of(spec, source, "environment")):
                check_under_roots(folder)


def check_may_read_data(path: str) -> None:
    """Raises InputError unless tasks may be read from a path. A project's own data file may lie beside its code."""
    if not (_is_plain(path) and is_in_a_project(Path(path)) and Path(path).is_file()):
        check_under_roots(path)


def local_files(spec: RunSpec | TaskSpec) -> list[str]:
    """Returns the files and folders of this machine that a run or a job of the spec reads."""
    return [
        *_model_folders(spec),
        *(source.data.path for source in spec.all_sources if source.data.path),
        *(folder for source in spec.all_sources for folder in _folders_of(source)),
    ]


def _model_folders(spec: RunSpec | TaskSpec) -> list[str]:
    models = [source.objective.teacher for source in spec.sources]
    if isinstance(spec, RunSpec):
        models = [spec.model.name, *models, *spec.inference.backend.helper_models(spec.inference)]
    return [name for name in models if name and hub.is_folder(ModelSpec(name=name))]


def may_read_model(model: ModelSpec) -> bool:
    """Returns whether the model is on the Hub, is built in, or lies in a folder that this server may read."""
    return not hub.is_folder(model) or _is_under_roots(model.name)


def _folders_of(source: SourceSpec) -> list[str]:
    """Returns the folders of this machine that a source's tasks, or the model's commands, get to read."""
    environment = source.environment
    mounts = [*environment.sandbox.mounts, *(mount for harness in source.all_harnesses for mount in harness.mounts)]
    return [*([] if environment.folder is None else [environment.folder]), *(m for m in mounts if m != "python")]


def _is_plain(path: str) -> bool:
    # fsspec reads "://" and "::" as the way to another filesystem.
    return path.startswith("/") and path.isprintable() and "://" not in path and "::" not in path


def _is_under_roots(path: str) -> bool:
    return _is_plain(path) and any(Path(path).resolve().is_relative_to(root) for root in settings.FILE_ROOTS)


def check_under_roots(path: str) -> None:
    """Raises InputError unless a path lies in a folder that an admin lets this server read."""
    if not _is_under_roots(path):
        raise InputError(
            f"This server may not read {path}. Upload the data, or have an admin add its folder to "
            "ROLLHOUSE_FILE_ROOTS and give its absolute path."
        )
