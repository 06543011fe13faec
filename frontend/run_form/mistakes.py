"""Finds the field at which each mistake belongs, and words the names of settings as the form's own labels."""

import re
from collections.abc import Mapping
from typing import Any

from dash import html

from frontend import components as ui
from frontend.run_form.composing import Composed
from frontend.run_form.draft import MODEL

WHOLE_FORM = ""
DOTTED_NAME = re.compile(r"`?\b([a-z_]+(?:\.[a-z_0-9]+)+)\b`?")
QUOTED_KEY = re.compile(r"'([a-z_]+)'")
# The paths of a source that one of its lists stands for.
LIST_FOR = {
    "data": "tasks",
    "data.dataset": "tasks",
    "data.version": "tasks",
    "data.builtin": "tasks",
    "environment": "grading",
    "environment.kind": "grading",
    "environment.match": "grading",
    "arms": "picked.arms",
    "held_out_arms": "picked.held_out_arms",
}


def place_mistakes(form: Composed, *refusals: Mapping[str, str]) -> dict[str, str]:
    """Returns the form's own mistakes and those of the refusals, by the path of the field that each belongs at."""
    found = [form.mistakes, form.draft.refused_settings, *refusals]
    placed: dict[str, str] = {}
    for path, text in (mistake for mistakes in found for mistake in mistakes.items()):
        field, rest = _field_for(form, path, text)
        text = f"At {rest}: {text}" if rest else text
        if text not in placed.get(field, ""):
            placed[field] = f"{placed.get(field, '')} {text}".strip()
    return placed


def with_labels(form: Composed, text: str, source: int = 0) -> list[Any]:
    """Splits a message so that each setting in it is shown by its label, which leads to its field."""
    parts: list[Any] = []
    end = 0
    for match in DOTTED_NAME.finditer(text):
        is_in_code = text.count("`", 0, match.start()) % 2 == 1
        if not is_in_code and (path := _known(form, match[1], f"sources.{source}.")):
            parts += [*ui.with_code(text[end : match.start()]), link_to(path, form.fields[path].setting.title)]
            end = match.end()
    return [*parts, *ui.with_code(text[end:])]


def link_to(path: str, label: str) -> Any:
    """Draws a link that goes to a field, and searches for it first if it is not on the page."""
    return html.Button(label, className="link", title=path, **ui.data(action="reveal", path=path))


def _field_for(form: Composed, path: str, text: str) -> tuple[str, str]:
    """Returns the path of a field, and the place inside it if the field holds YAML."""
    if path.startswith("run.") or path in form.fields:
        return path, ""
    if path == "code":
        return _field_with_file(form, text), ""
    parts = path.split(".")
    for length in range(len(parts) - 1, 0, -1):
        outer = _known(form, ".".join(parts[:length]))
        if outer and not outer.endswith((".tasks", ".grading")):
            return outer, ".".join(parts[length:]) if form.fields[outer].setting.kind == "blocks" else ""
    # A rule about several settings names them. The one that the user changed is the likeliest to be wrong.
    names = [*DOTTED_NAME.findall(text), *QUOTED_KEY.findall(text)]
    mentioned = [found for name in names if (found := _known(form, name, f"{path}.", "sources.0."))]
    typed = [found for found in mentioned if found in form.draft.typed]
    return next(filter(None, (*typed, _known(form, path), *mentioned)), WHOLE_FORM), ""


def _field_with_file(form: Composed, text: str) -> str:
    """Returns the field that names the file of code which a message is about."""
    for path, field in form.fields.items():
        if path.endswith((".reward", ".tools", ".function", ".grading", ".loss")):
            entry = form.entry(field.path)
            references = entry if isinstance(entry, list) else [entry or ""]
            files = (reference.rpartition(":")[0].rpartition("/")[2] for reference in references)
            if any(file and file in text for file in files):
                return path
    return "code.folder"


def _known(form: Composed, name: str, *prefixes: str) -> str | None:
    """Returns the path of the field that a name stands for, as it is or after one of the prefixes."""
    for path in (name, *(prefix + name for prefix in prefixes)):
        if source := re.fullmatch(r"(sources\.\d+\.)(.+)", path):
            path = source[1] + LIST_FOR.get(source[2], source[2])
        path = MODEL if path == "model" else path
        if path in form.fields:
            return path
    return None
