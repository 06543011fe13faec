"""Makes inputs from a pydantic section, and reads their values back."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from dash import ALL, State, ctx, dcc, html, stringify_id
from dash.development.base_component import Component
from pydantic import BaseModel

from frontend import components as ui
from frontend.code_picker import PICKED, Choice, picker
from frontend.edits import as_text
from runtime.spec import dump_yaml, load_yaml
from runtime.spec.fields import Setting, sections_of, settings_of

# Give a callback this as its last state, and `entries` reads every generated input on the page.
SETTINGS = State({"setting": ALL}, "value")
OUTLINE_CHARACTERS = 40
# Parts several long texts in one box.
DIVIDER = re.compile(r"^===\s*$", re.MULTILINE)
TITLES = {
    "lora": "LoRA",
    "clip": "Clip bounds",
    "checkpoint": "Checkpoints",
    "mirror": "Mirrors",
    "code": "Your own code",
    "environment": "Grading",
    "pool": "Harness Pool",
    "sglang": "SGLang",
}


def entries() -> dict[str, Any]:
    """Returns the value of every generated input on the page, by its dotted path."""
    return {entry["id"]["setting"]: entry.get("value") for entry in ctx.states_list[-1]}


def inputs(
    section: type[BaseModel],
    prefix: str,
    values: Mapping[str, Any],
    skip: tuple[str, ...] = (),
    code: Sequence[Choice] = (),
) -> list[Component]:
    """Draws an input for each of a section's own settings, except those in `skip`.

    An input's path is `prefix` and then its key. `code` is what may be picked for settings that name the user's own
    code.
    """
    made = []
    for setting in settings_of(section):
        if setting.key in skip:
            continue
        path = prefix + setting.key
        value = values.get(setting.key, setting.default)
        if path.endswith(tuple(PICKED)):
            made.append(picker(path, setting, value, code))
        # A list with one entry leaves nothing to choose.
        elif not (setting.kind == "choice" and len(setting.choices) == 1 and not setting.nullable):
            made.append(input_for(path, setting, value))
    return made


def fold(
    section: type[BaseModel],
    prefix: str,
    values: Mapping[str, Any],
    is_open: bool = False,
    card: bool = False,
    code: Sequence[Choice] = (),
) -> Component:
    """Draws a section, with the sections inside it, as a fold.

    While closed, it outlines the settings that are given.
    """
    key = prefix.split(".")[-2]
    first_sentence = (section.__doc__ or "").strip().partition(". ")[0]
    about = first_sentence.rstrip(".").replace("`", "")
    return ui.fold(
        title_of(key),
        ui.fields(*inputs(section, prefix, values, code=code)),
        *inner_folds(section, prefix, values, code),
        note=[html.Span(about, className="about"), html.Code(_outline(values), className="given")],
        is_open=is_open,
        card=card,
    )


def title_of(key: str) -> str:
    """Returns what the pages call the section that has this key."""
    return TITLES.get(key, key.replace("_", " ").capitalize())


def inner_folds(
    section: type[BaseModel], prefix: str, values: Mapping[str, Any], code: Sequence[Choice]
) -> list[Component]:
    """Draws a fold for each section inside this one."""
    return [fold(part, f"{prefix}{key}.", values.get(key, {}), code=code) for key, part in sections_of(section).items()]


def read_whole(section: type[BaseModel], prefix: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what `read` does, and likewise the settings of the sections inside this one."""
    inner = {key: read_whole(part, f"{prefix}{key}.", given) for key, part in sections_of(section).items()}
    return read(section, prefix, given) | {key: values for key, values in inner.items() if values}


def read(section: type[BaseModel], prefix: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the section's own settings that differ from their defaults.

    Numbers stay as the text that was typed, for the section's validation to convert or refuse.
    """
    values = {}
    for setting in settings_of(section):
        path = prefix + setting.key
        value = parse_entry(setting, given[path], path) if path in given else setting.default
        # An empty input means "none" where that is allowed, and the default elsewhere.
        if value != setting.default and (value is not None or setting.nullable):
            values[setting.key] = value
    return values


def input_for(path: str, setting: Setting, value: Any) -> Component:
    """Draws the labelled control that suits a setting's kind."""
    id = {"setting": path}
    control = control_for(id, setting, entry_of(setting, value))
    help = f"{setting.help} Put a line of `===` between two." if setting.kind == "long texts" else setting.help
    return ui.field(setting.title, control, help, is_wide(setting), labels=stringify_id(id))


def is_wide(setting: Setting) -> bool:
    """Says whether a setting's control needs two columns."""
    return setting.kind in ("long text", "long texts", "blocks") or (
        setting.key in ("name", "pattern") and setting.required
    )


def entry_of(setting: Setting, value: Any) -> Any:
    """Returns a setting's value as its control holds it. `parse_entry` does the reverse."""
    match setting.kind:
        case "choice":
            return str(value).lower() if isinstance(value, bool) else value  # A switch that may also be `auto`.
        case "true or false":
            return ["On"] if value else []
        case "choices":
            return list(value)
        case "blocks":
            return dump_yaml(value) if value not in (None, [], {}) else ""
        case "long texts":
            return "\n===\n".join(value or [])
        case "words":
            return "[]" if value == [] and setting.nullable else ", ".join(map(str, value or []))
        case _:
            return as_text(value)


def control_for(id: dict[str, str], setting: Setting, entry: Any) -> Component:
    """Draws the control that suits a setting's kind, with this entry in it."""
    match setting.kind:
        case "choice":
            return dcc.Dropdown(list(setting.choices), entry, id=id, clearable=setting.nullable, searchable=False)
        case "true or false":
            return ui.switch(id, bool(entry))
        case "choices":
            return dcc.Checklist(list(setting.choices), entry, id=id, inline=True)
        case "long text" | "long texts":
            lines = len(entry) // 70 + entry.count("\n") + 1
            return dcc.Textarea(entry, id=id, rows=min(max(3, lines), 16))
        case "blocks":
            return dcc.Textarea(entry, id=id, rows=max(3, entry.count("\n") + 1), className="code", spellCheck=False)
        case _:
            return dcc.Input(entry, id=id, type="text", placeholder="none" if setting.nullable else "")


def _outline(values: Mapping[str, Any]) -> str:
    def short(value: Any) -> str:
        if isinstance(value, dict):
            return f"({_outline(value)})"
        if value is None:
            return "none"
        text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        return text if len(text) <= OUTLINE_CHARACTERS else "…"

    return ", ".join(f"{key} {short(value)}" for key, value in values.items())


def parse_entry(setting: Setting, entry: Any, path: str) -> Any:
    """Returns the value that a control's entry stands for, or None if it is empty. A number stays as text."""
    if setting.kind == "true or false":
        return bool(entry)
    if not isinstance(entry, str) or path.endswith(tuple(PICKED)):
        return entry
    match setting.kind:
        case "words":
            if setting.nullable and entry.strip() in ("", "[]"):
                return [] if entry.strip() else None
            return [word.strip() for word in entry.split(",") if word.strip()]
        case "blocks":
            return load_yaml(entry, path)
        case "long texts":
            return [text.strip() for text in DIVIDER.split(entry) if text.strip()]
        case "long text":
            return entry if entry.strip() else None
        case _:
            if entry.strip() == str(setting.default):
                return setting.default
            return entry.strip() or None
