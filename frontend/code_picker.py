"""The lists from which the user's own code is picked. None of that code is imported to make them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dash import dcc, stringify_id
from dash.development.base_component import Component

from apps.runs.services.code import list_projects
from frontend import components as ui
from runtime.spec.fields import Setting
from runtime.spec.references import Reference
from runtime.storage.code_snapshot import list_choices

NO_FOLDERS = " This server has no code to offer: an admin adds a folder with `rollhouse up --code`."
MOST_ERRORS = 3
# Maps the end of a setting's path to the kinds of code that may be picked for it, and whether several may be.
PICKED = {
    "environment.kind": ({"class"}, False),
    "environment.reward": ({"function"}, True),
    "harness.tools": ({"function", "server"}, True),
    "data.function": ({"function"}, False),
    "algorithm.loss": ({"function"}, False),
}


@dataclass(frozen=True)
class Choice:
    """A function, class or tool server that the user may pick, or a `broken` file whose label says why not."""

    value: str
    label: str
    kind: str


def code_choices() -> list[Choice]:
    """Returns everything that the server's code folders offer.

    Each choice names its file by its whole path, which asks for the code as it is now and not for a snapshot.
    """
    choices = {}
    for project in list_projects():
        for reference, kind in list_choices(project.snapshot):
            whole: Reference = reference.at(project.folder / reference.place)
            label = str(reference.at(Path(project.folder.name, reference.place)))
            choices[str(whole)] = Choice(str(whole), label, kind)
        for file, error in project.errors.items():
            path = str(project.folder / file)
            choices[path] = Choice(path, f"{project.folder.name}/{error}", "broken")
    return list(choices.values())


def broken_files(choices: Sequence[Choice]) -> str:
    """Says which files offer nothing because they cannot be parsed, and why. Returns "" if there are none."""
    errors = [choice.label for choice in choices if choice.kind == "broken"]
    more = [f"{len(errors) - MOST_ERRORS} more files are not valid either."] if len(errors) > MOST_ERRORS else []
    return " ".join([*errors[:MOST_ERRORS], *more])


def picker(path: str, setting: Setting, value: Any, choices: Sequence[Choice]) -> Component:
    """Draws the labelled dropdown for a setting that names code."""
    id = {"setting": path}
    control = dropdown(id, path, setting, value, choices)
    help = f"{setting.help} {broken_files(choices)}" if choices or setting.choices else setting.help + NO_FOLDERS
    return ui.field(setting.title, control, help.strip(), wide=True, labels=stringify_id(id))


def dropdown(id: dict[str, str], path: str, setting: Setting, value: Any, choices: Sequence[Choice]) -> Component:
    """Draws a dropdown of the setting's built-in names and the fitting `choices`. Broken files cannot be picked."""
    kinds, several = PICKED[".".join(path.split(".")[-2:])]
    chosen = [value] if isinstance(value, str) else list(value or [])
    labels = {name: name for name in setting.choices}
    labels |= {choice.value: choice.label for choice in choices if choice.kind in kinds}
    options: Any = [{"value": name, "label": labels.get(name, name)} for name in dict.fromkeys([*chosen, *labels])]
    options += [{"value": one.value, "label": one.label, "disabled": True} for one in choices if one.kind == "broken"]
    return dcc.Dropdown(
        options,
        chosen if several else value,
        id=id,
        multi=several,
        clearable=several or setting.nullable,
        placeholder="None",
    )
