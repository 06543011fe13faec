"""The starting points of a draft: nothing, a dataset, a preset, a template, a spec file, or another run."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from django.http import Http404

from apps.accounts.models import User
from apps.datasets.selectors import get_ready_dataset
from apps.harnesses.library import expanded
from apps.infrastructure.clusters import LOCAL, choose_cluster
from apps.runs.models import Run
from apps.runs.selectors import get_run, get_run_with_spec
from apps.runs.services.code import PROJECT_SPEC, with_current_code
from apps.runs.services.creation import spec_at
from apps.workbench.projects import folders_with, project_specs, relative_files
from apps.workbench.templates import get_template
from frontend.run_form.answers import dataset_entry
from frontend.run_form.composing import starting_values
from frontend.run_form.draft import FIRST_TASKS, PROJECT, Draft
from frontend.run_form.fields import Values
from runtime.errors import InputError
from runtime.spec import apply_overrides, load_preset, load_yaml, parse_spec
from runtime.spec.loading import place_in_folder
from runtime.spec.mistakes import blaming
from runtime.spec.yaml_text import read_yaml

QUERY_KEYS = ("fork", "step", "duplicate", "preset", "template", "dataset")


def from_query(user: User, query: dict[str, str]) -> Draft:
    """Returns the draft that a page's query asks for: a `fork` at a `step`, a `duplicate`, or a new run.

    A new run may have a `preset` or a `template`, and a `dataset`.
    """
    default = choose_cluster(None)
    address = urlencode({key: query[key] for key in QUERY_KEYS if key in query})
    draft = Draft(address=address, cluster=default.name if default else LOCAL)
    if query.get("fork", "").isdecimal():
        return _fork(draft, get_run(user, int(query["fork"])), query.get("step", ""))
    if query.get("duplicate", "").isdecimal():
        return _duplicate(draft, get_run_with_spec(user, int(query["duplicate"])))
    for kind in ("preset", "template"):
        if kind in query:
            draft = from_origin(user, draft, f"{kind}:{query[kind]}")
    if query.get("dataset", "").isdecimal():
        dataset = get_ready_dataset(user, int(query["dataset"]))
        draft = draft.changed(typed={FIRST_TASKS: dataset_entry(dataset.name, dataset.version)})
    return draft


def from_origin(user: User, draft: Draft, origin: str) -> Draft:
    """Returns the draft on another starting point, such as `preset:smoke`, `template:3` or `project:/a/run.yaml`.

    What was typed stays, but for the model: a preset or a template is first of all a choice of that.
    """
    match origin.split(":", 1):
        case ["preset", name]:
            values = _normalised(load_preset(name))
        case ["template", number] if number.isdecimal():
            template = get_template(user, int(number))
            name, values = template.name, _normalised(template.spec)
        case ["project", path] if Path(path) in project_specs(user):
            file = Path(path)
            given = read_yaml(file, f"{file.parent.name}/{file.name}")
            return _from_whole_spec(draft, _in_folder(given, file.parent), file.parent.name, origin)
        case [""]:
            name, values = "", Draft().values
        case _:
            raise Http404("There is no such starting point.")
    typed = {
        path: entry
        for path, entry in draft.typed.items()
        if not (origin and path.startswith("model.")) and _source_of(path) in (None, 0)
    }
    return draft.changed(origin=origin, name=name, values=values, typed=typed)


def from_yaml(draft: Draft, text: str | bytes, label: str, name: str) -> tuple[Draft, list[str]]:
    """Returns the draft with the spec in a text, and the files that the spec names and no project here has."""
    given = load_yaml(text, label)
    values = _normalised(given)
    files = relative_files(parse_spec(values))
    folders = folders_with(files) if files else []
    if not folders:
        return _from_whole_spec(draft, values, name, "file"), files
    with blaming(PROJECT):
        folder = _choose_folder(folders, draft.typed.get(PROJECT), given)
    return _from_whole_spec(draft, _in_folder(given, folder), folder.name, f"project:{folder / PROJECT_SPEC}"), []


def with_source_added(draft: Draft) -> Draft:
    """Returns the draft with one more source, whose tasks are still to be chosen."""
    values = starting_values(draft)
    taken = {source.get("name") for source in values["sources"]}
    names = (f"source-{number}" for number in range(len(taken) + 1, 2 * len(taken) + 2))
    values["sources"].append({"name": next(name for name in names if name not in taken)})
    return _with_other_sources(draft, values, draft.typed)


def with_source_removed(draft: Draft, index: int) -> Draft:
    """Returns the draft without one of its sources. What was typed for the later ones moves up with them."""
    values = starting_values(draft)
    if len(values["sources"]) == 1:
        return draft
    values["sources"] = [source for position, source in enumerate(values["sources"]) if position != index]
    typed = {}
    for path, entry in draft.typed.items():
        source = _source_of(path)
        if source is None or source < index:
            typed[path] = entry
        elif source > index:
            typed[path.replace(f"sources.{source}.", f"sources.{source - 1}.", 1)] = entry
    return _with_other_sources(draft, values, typed)


def without_changes(draft: Draft) -> Draft:
    """Returns the draft with every setting as its starting point has it. Its name and its machine stay."""
    return draft.changed(typed={path: entry for path, entry in draft.typed.items() if path.startswith("run.")})


def _with_other_sources(draft: Draft, values: Values, typed: dict[str, Any]) -> Draft:
    # It is no longer the preset, so new tasks for its first source must not sweep the others away.
    return draft.changed(
        values=values, typed=typed, origin="file" if draft.origin.startswith("preset:") else draft.origin
    )


def _from_whole_spec(draft: Draft, values: Values, name: str, origin: str) -> Draft:
    """Replaces every setting. A fork or a duplicate stays one."""
    changes = {"origin": origin, "name": name or draft.name} if draft.can_change_origin else {}
    return without_changes(draft).changed(values=values, **changes)


def _choose_folder(folders: list[Path], chosen: str | None, given: Any) -> Path:
    """Returns the project that a spec belongs to: the one chosen, the only one, or the only one that has this spec."""
    if chosen:
        if Path(chosen) not in folders:
            raise InputError(f"{Path(chosen).name} lacks a file that the spec names. Choose another, or none.")
        return Path(chosen)
    if len(folders) > 1:
        folders = [folder for folder in folders if _has_spec(folder, given)] or folders
    if len(folders) > 1:
        names = ", ".join(folder.name for folder in folders[:5])
        raise InputError(f"Several projects have the files that the spec names: {names}. Choose one, and fill again.")
    return folders[0]


def _has_spec(folder: Path, given: Any) -> bool:
    try:
        return read_yaml(folder / PROJECT_SPEC, PROJECT_SPEC) == given
    except InputError:
        return False


def _duplicate(draft: Draft, run: Run) -> Draft:
    today = spec_at(run, None)
    current_code = with_current_code(parse_spec(today))
    subtitle = "A new run from the start, with that one's settings as they are today"
    return _from_run(draft, run, apply_overrides(today, current_code)).changed(
        title=f"Duplicate {run.name}",
        subtitle=f"{subtitle}, and its code as it is now." if current_code else f"{subtitle}.",
        name=f"{run.name[:80]} again",
    )


def _fork(draft: Draft, parent: Run, asked_step: str) -> Draft:
    if not asked_step.isdecimal():
        raise Http404("A fork needs the step of a checkpoint.")
    step = parent.checkpoints.get(step=asked_step).step
    draft = _from_run(draft, parent, spec_at(parent, step))
    subtitle = f"It goes on from the checkpoint of step {step}. Anything may change but the model and LoRA."
    if "code" in draft.values:
        subtitle += " It keeps its parent's code unless you clear the snapshot or pick a function anew."
    name = f"{parent.name[:80]} fork"
    return draft.changed(title=f"Fork {parent.name}", subtitle=subtitle, name=name, fork_of=(parent.pk, step))


def _from_run(draft: Draft, run: Run, spec: Values) -> Draft:
    """A fork or a duplicate starts out where its original runs. If that cluster is gone, the user must choose."""
    cluster = run.cluster.name if run.cluster else LOCAL
    return draft.changed(
        origin=f"run:{run.pk}", values=_normalised(spec), cluster=None if run.removed_cluster else cluster
    )


def _normalised(given: Any) -> Values:
    """Validates a spec, and returns the settings that differ from their defaults."""
    return _with_short_penalties(parse_spec(expanded(given)).model_dump(mode="json", exclude_defaults=True), given)


def _in_folder(given: Any, folder: Path) -> Values:
    return _with_short_penalties(place_in_folder(expanded(given), folder), given)


def _with_short_penalties(values: Values, given: Values) -> Values:
    """The form shows penalties as YAML, so they stay as they were written if that is the shorter way to say it."""
    written = given.get("penalties") or []
    return values | {"penalties": written} if len(str(written)) < len(str(values.get("penalties", []))) else values


def _source_of(path: str) -> int | None:
    source = re.match(r"sources\.(\d+)\.", path)
    return int(source[1]) if source else None
