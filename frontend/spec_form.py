"""The run spec as a form, and the form's values as a spec. It names no setting but those of a source's data."""

from collections.abc import Mapping
from typing import Any

from dash import dcc, html, stringify_id
from dash.development.base_component import Component
from pydantic import BaseModel

from apps.datasets.models import Dataset
from frontend import components as ui
from runtime.spec import RunSpec, apply_overrides, dump_yaml, load_yaml
from runtime.spec.fields import Setting, sections_of, settings_of
from runtime.spec.sources import Columns, DataSpec, SourceSpec

TITLES = {"lora": "LoRA", "clip": "Clip bounds", "checkpoint": "Checkpoints", "environment": "Grading"}
OPEN_SECTIONS = ("sampling",)
# One list stands for these three settings, since exactly one of `dataset`, `builtin` and `path` may be set.
ORIGIN_KEYS = ("dataset", "version", "builtin")
FILE_ORIGIN = "path"


def render(values: Mapping[str, Any]) -> list[Component]:
    sections = sections_of(RunSpec)
    sources = values["sources"]
    basics = [*_inputs(sections.pop("model"), "model.", values.get("model", {})), *_inputs(RunSpec, "", values)]
    del sections["sources"]
    return [
        ui.card("Policy", ui.fields(*basics)),
        *(_source(index, source, removable=len(sources) > 1) for index, source in enumerate(sources)),
        html.Div(ui.button("Add a source", {"source-edit": "add"}, "small")),
        *(
            _fold(key, section, f"{key}.", values.get(key, {}), key in OPEN_SECTIONS)
            for key, section in sections.items()
        ),
    ]


def read(entries: Mapping[str, Any]) -> dict[str, Any]:
    """From the inputs, by their dotted paths. Text is left for the spec to turn into numbers, or to refuse."""
    count = sum(path.endswith(".data.origin") for path in entries)
    values: dict[str, Any] = {"sources": [{} for _ in range(count)]}
    overrides = {}
    for path, setting in _settings(RunSpec, "", count).items():
        value = _parse(setting, entries[path], path) if path in entries else setting.default
        # An empty input means "none" where that is allowed, and the default elsewhere.
        if value != setting.default and (value is not None or setting.nullable):
            overrides[path] = value
    values = apply_overrides({"model": {}, **values}, overrides)
    for index, source in enumerate(values["sources"]):
        source["data"] = _with_origin(source.get("data", {}), entries[f"sources.{index}.data.origin"])
    return values


def _settings(section: type[BaseModel], prefix: str, sources: int) -> dict[str, Setting]:
    found = {prefix + setting.key: setting for setting in settings_of(section)}
    for key, inner in sections_of(section).items():
        for name in [f"{key}.{index}" for index in range(sources)] if inner is SourceSpec else [key]:
            found |= _settings(inner, f"{prefix}{name}.", sources)
    return found


def _source(index: int, values: Mapping[str, Any], removable: bool) -> Component:
    prefix, data = f"sources.{index}.", values.get("data", {})
    sections = sections_of(SourceSpec)
    del sections["data"]
    file_inputs = [
        *_inputs(DataSpec, f"{prefix}data.", data, skip=ORIGIN_KEYS),
        *_inputs(Columns, f"{prefix}data.columns.", data.get("columns", {})),
    ]
    file_note = "For tasks that are not an uploaded dataset"
    return ui.card(
        f"Source {index + 1}",
        ui.fields(_origin_input(f"{prefix}data.origin", data), *_inputs(SourceSpec, prefix, values)),
        *(_fold(key, inner, f"{prefix}{key}.", values.get(key, {}), True, False) for key, inner in sections.items()),
        ui.fold("File and split", ui.fields(*file_inputs), note=file_note, is_open="path" in data, card=False),
        html.Div(ui.button("Remove this source", {"source-edit": index}, "small danger")) if removable else None,
    )


def _fold(
    key: str, section: type[BaseModel], prefix: str, values: Mapping[str, Any], is_open: bool, card: bool = True
) -> Component:
    note = (section.__doc__ or "").strip()
    inputs = ui.fields(*_inputs(section, prefix, values))
    return ui.fold(TITLES.get(key, key.capitalize()), inputs, note=note, is_open=is_open or bool(values), card=card)


def _inputs(
    section: type[BaseModel], prefix: str, values: Mapping[str, Any], skip: tuple[str, ...] = ()
) -> list[Component]:
    return [
        _input(prefix + setting.key, setting, values.get(setting.key, setting.default))
        for setting in settings_of(section)
        # A list with one entry leaves nothing to choose.
        if setting.key not in skip and not (setting.kind == "choice" and len(setting.choices) == 1)
    ]


def _input(path: str, setting: Setting, value: Any) -> Component:
    id = {"setting": path}
    control: Component
    match setting.kind:
        case "choice":
            control = dcc.Dropdown(list(setting.choices), value, id=id, clearable=False, searchable=False)
        case "choices":
            control = dcc.Checklist(list(setting.choices), list(value), id=id, inline=True)
        case "long text":
            control = dcc.Textarea(value or "", id=id, rows=3)
        case "blocks":
            text = value if isinstance(value, str) else dump_yaml(value) if value else ""
            control = dcc.Textarea(text, id=id, rows=max(3, text.count("\n") + 1), className="code", spellCheck=False)
        case _:
            text = ", ".join(value) if setting.kind == "words" else "" if value is None else str(value)
            control = dcc.Input(text, id=id, type="text", placeholder="none" if setting.nullable else "")
    wide = setting.kind in ("long text", "blocks") or path == "model.name"
    return ui.field(setting.title, control, setting.help, wide, labels=stringify_id(id))


def _parse(setting: Setting, entry: Any, path: str) -> Any:
    if not isinstance(entry, str):
        return entry
    match setting.kind:
        case "words":
            return [word.strip() for word in entry.split(",") if word.strip()]
        case "blocks":
            return load_yaml(entry, path) or []
        case "long text":
            return entry if entry.strip() else None
        case _:
            return setting.default if entry.strip() == str(setting.default) else entry.strip() or None


def _origin_input(path: str, data: Mapping[str, Any]) -> Component:
    ready = list(Dataset.objects.filter(status=Dataset.Status.READY).order_by("name", "-version"))
    builtins = next(setting.choices for setting in settings_of(DataSpec) if setting.key == "builtin")
    options = {
        f"dataset:{dataset.version}:{dataset.name}": f"{dataset} ({dataset.train_tasks:,} tasks)" for dataset in ready
    }
    options |= {f"builtin:{name}": f"{name} (built in)" for name in builtins} | {FILE_ORIGIN: "A file on the server"}
    chosen = f"builtin:{data['builtin']}" if "builtin" in data else FILE_ORIGIN if "path" in data else None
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


def _with_origin(data: dict[str, Any], origin: str | None) -> dict[str, Any]:
    match (origin or "").split(":", 2):
        case ["dataset", version, name]:
            return {"dataset": name, "version": int(version)}
        case ["builtin", name]:
            return {"builtin": name} | {key: data[key] for key in ("held_out",) if key in data}
        case _:
            return data
