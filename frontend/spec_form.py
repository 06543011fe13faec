"""The run spec as a form, and the form's values as a spec. It names no setting but those of a source's data."""

from collections.abc import Mapping, Sequence
from typing import Any

from dash import dcc, html, stringify_id
from dash.development.base_component import Component
from pydantic import BaseModel

from apps.datasets.models import Dataset
from frontend import components as ui
from frontend import forms
from frontend.code_picker import Choice, code_choices
from runtime.spec import RunSpec
from runtime.spec.fields import sections_of, settings_of
from runtime.spec.sources import Columns, DataSpec, SourceSpec

TITLES = {
    "lora": "LoRA",
    "clip": "Clip bounds",
    "checkpoint": "Checkpoints",
    "mirror": "Mirrors",
    "code": "Your own code",
    "environment": "Grading",
}
OPEN_SECTIONS = ("sampling",)
# One list stands for these three settings, since exactly one of `dataset`, `builtin` and `path` may be set.
ORIGIN_KEYS = ("dataset", "version", "builtin")
FILE_ORIGIN = "path"


def render(values: Mapping[str, Any]) -> list[Component]:
    sections = sections_of(RunSpec)
    sources, code = values["sources"], code_choices()
    basics = [
        *forms.inputs(sections.pop("model"), "model.", values.get("model", {})),
        *forms.inputs(RunSpec, "", values, skip=("penalties",)),
    ]
    del sections["sources"]
    return [
        ui.card("Policy", ui.fields(*basics)),
        *(_source(index, source, code, removable=len(sources) > 1) for index, source in enumerate(sources)),
        html.Div(ui.button("Add a source", {"source-edit": "add"}, "small")),
        _penalties(values.get("penalties", [])),
        *(
            _fold(key, section, f"{key}.", values.get(key, {}), key in OPEN_SECTIONS)
            for key, section in sections.items()
        ),
    ]


def read(entries: Mapping[str, Any]) -> dict[str, Any]:
    """From the inputs, by their dotted paths."""
    values = _read(RunSpec, "", entries)
    values["sources"] = []
    while (prefix := f"sources.{len(values['sources'])}.") + "data.origin" in entries:
        source = _read(SourceSpec, prefix, entries)
        values["sources"].append(
            source | {"data": _with_origin(source.get("data", {}), entries[f"{prefix}data.origin"])}
        )
    return {"model": {}} | values


def _read(section: type[BaseModel], prefix: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    inner = {key: _read(part, f"{prefix}{key}.", entries) for key, part in sections_of(section).items()}
    return forms.read(section, prefix, entries) | {key: values for key, values in inner.items() if values}


def _source(index: int, values: Mapping[str, Any], code: list[Choice], removable: bool) -> Component:
    prefix, data = f"sources.{index}.", values.get("data", {})
    sections = sections_of(SourceSpec)
    del sections["data"]
    file_inputs = [
        *forms.inputs(DataSpec, f"{prefix}data.", data, skip=ORIGIN_KEYS, code=code),
        *forms.inputs(Columns, f"{prefix}data.columns.", data.get("columns", {})),
    ]
    file_note = "For tasks that are not an uploaded dataset"
    return ui.card(
        f"Source {index + 1}",
        ui.fields(_origin_input(f"{prefix}data.origin", data), *forms.inputs(SourceSpec, prefix, values)),
        *(
            _fold(key, inner, f"{prefix}{key}.", values.get(key, {}), True, False, code)
            for key, inner in sections.items()
        ),
        ui.fold("File, function and split", ui.fields(*file_inputs), note=file_note, is_open=_is_own(data), card=False),
        html.Div(ui.button("Remove this source", {"source-edit": index}, "small danger")) if removable else None,
    )


def _penalties(bindings: Any) -> Component:
    setting = next(setting for setting in settings_of(RunSpec) if setting.key == "penalties")
    note = "As YAML. They can also be added and changed once the run is live"
    return ui.fold(
        "Penalties", ui.fields(forms.input_for("penalties", setting, bindings)), note=note, is_open=bool(bindings)
    )


def _fold(
    key: str,
    section: type[BaseModel],
    prefix: str,
    values: Mapping[str, Any],
    is_open: bool,
    card: bool = True,
    code: Sequence[Choice] = (),
) -> Component:
    note = (section.__doc__ or "").strip()
    inputs = ui.fields(*forms.inputs(section, prefix, values, code=code))
    return ui.fold(TITLES.get(key, key.capitalize()), inputs, note=note, is_open=is_open or bool(values), card=card)


def _origin_input(path: str, data: Mapping[str, Any]) -> Component:
    ready = list(Dataset.objects.filter(status=Dataset.Status.READY).order_by("name", "-version"))
    builtins = next(setting.choices for setting in settings_of(DataSpec) if setting.key == "builtin")
    options = {
        f"dataset:{dataset.version}:{dataset.name}": f"{dataset} ({dataset.train_tasks:,} tasks)" for dataset in ready
    }
    options |= {f"builtin:{name}": f"{name} (built in)" for name in builtins} | {
        FILE_ORIGIN: "A file or a function on the server"
    }
    chosen = f"builtin:{data['builtin']}" if "builtin" in data else FILE_ORIGIN if _is_own(data) else None
    for dataset in reversed(ready):
        if dataset.name == data.get("dataset") and data.get("version") in (None, dataset.version):
            chosen = f"dataset:{dataset.version}:{dataset.name}"
    id = {"setting": path}
    listed: Any = [{"value": value, "label": label} for value, label in options.items()]
    control = dcc.Dropdown(listed, chosen, id=id, clearable=False, placeholder="Choose the tasks")
    help = "An uploaded dataset, or generated tasks."
    if chosen is None and "dataset" in data:
        help = f"The spec names `{data['dataset']}`, which is not on this server. Upload it, or choose another."
    return ui.field("Tasks", control, help, wide=True, labels=stringify_id(id))


def _is_own(data: Mapping[str, Any]) -> bool:
    return "path" in data or "function" in data


def _with_origin(data: dict[str, Any], origin: str | None) -> dict[str, Any]:
    match (origin or "").split(":", 2):
        case ["dataset", version, name]:
            return {"dataset": name, "version": int(version)}
        case ["builtin", name]:
            return {"builtin": name} | {key: data[key] for key in ("held_out",) if key in data}
        case _:
            return data
