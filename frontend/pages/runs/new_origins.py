"""The callbacks that give the new-run form another starting point or other sources, and those of its YAML."""

from pathlib import PurePath
from typing import Any

from dash import ALL, Input, Output, State, callback, dcc, html
from dash.development.base_component import Component
from pydantic import BaseModel, ValidationError

from apps.harnesses.library import expanded
from apps.workbench.templates import get_template, remove_template, save_template
from frontend import components as ui
from frontend.callbacks import clicked, current_user, on_click, on_file
from frontend.harness_picker import shortened
from frontend.run_form import origins
from frontend.run_form.composing import Composed
from frontend.run_form.draft import DRAFT, PROJECT, TEMPLATE_NAME, YAML, Draft, current_draft
from frontend.run_form.drawing import draw_form
from frontend.run_form.mistakes import WHOLE_FORM
from runtime.errors import InputError
from runtime.spec import dump_yaml, parse_spec
from runtime.spec.mistakes import blaming
from runtime.spec.yaml_text import LARGEST_FILE_BYTES

MOST_NAMED = 3


class Kept(BaseModel):
    """A draft as the browser kept it."""

    draft: Draft
    entries: dict[str, Any]
    inherited: list[dict[str, Any]]


def stores(query: dict[str, str]) -> list[Component]:
    """Draws the stores that these callbacks read."""
    return [dcc.Store(id="draft-kept"), dcc.Store(id="form-query", data=query)]


def form_output() -> Output:
    """Returns an output that takes the whole form, drawn anew."""
    return Output("run-form", "children", allow_duplicate=True)


def refuse(draft: Draft, error: InputError) -> list[Component]:
    """Draws the form with an error at the fields that it is about."""
    return _draw(draft.refused(error.by_setting or {WHOLE_FORM: str(error)}))


@callback(form_output(), Input("draft-kept", "data"), *DRAFT, prevent_initial_call=True)
def restore(stored: Any, *states: Any) -> list[Component]:
    """Draws the draft that the browser kept from an earlier visit."""
    fresh = current_draft(*states)
    try:
        kept = Kept.model_validate(stored)
    except ValidationError:
        return _draw(fresh)  # Another release wrote it.
    draft = kept.draft.with_entries(kept.entries, kept.inherited).changed(refusal=None)
    if draft.digest == fresh.digest:
        return _draw(fresh)
    return _draw(draft, ["Your draft is as you left it. ", _link("Discard it", "discard-draft")])


@on_click("discard-draft", form_output(), State("form-query", "data"), *DRAFT)
def discard(query: dict[str, str], *states: Any) -> list[Component]:
    """Draws the form as its address alone would, and has the browser forget the draft."""
    old = current_draft(*states)
    return _draw(origins.from_query(current_user(), query), stage="discarded", forget=old.address)


@on_click({"start-from": ALL}, form_output(), *DRAFT)
def start_from(*states: Any) -> list[Component]:
    """Puts the draft on the clicked preset, template or project, and says which of the user's changes it keeps."""
    old = current_draft(*states)
    try:
        draft = origins.from_origin(current_user(), old, clicked()["start-from"])
    except InputError as error:
        return _draw(old.refused({WHOLE_FORM: str(error)}))
    form = Composed(current_user(), draft)
    kept = [form.fields[path].setting.title for path in draft.typed if path in form.fields]
    notice = [f"It keeps your {_listed(kept)}. ", _link("Drop these changes", "drop-changes")] if kept else None
    return draw_form(form, notice)


@on_click("drop-changes", form_output(), *DRAFT)
def drop_changes(*states: Any) -> list[Component]:
    """Sets every setting back to what the starting point says."""
    return _draw(origins.without_changes(current_draft(*states)))


@on_click({"source-edit": ALL}, form_output(), *DRAFT)
def edit_sources(*states: Any) -> list[Component]:
    """Adds a source to the form, or removes the one whose button was clicked."""
    draft = current_draft(*states)
    edit = clicked()["source-edit"]
    return _draw(origins.with_source_added(draft) if edit == "add" else origins.with_source_removed(draft, edit))


@on_click("yaml-to-form", form_output(), *DRAFT)
def fill_form(*states: Any) -> list[Component]:
    """Fills the form from the YAML in the text box."""
    draft = current_draft(*states)
    return _fill(draft, draft.typed.get(YAML) or "", "The spec", "")


@on_file("spec-file", form_output(), *DRAFT)
def open_file(content: bytes, file_name: str, *states: Any) -> list[Component]:
    """Fills the form from a spec file, and names the run after the file."""
    return _fill(current_draft(*states), content, file_name, PurePath(file_name).stem)


@on_click("form-to-yaml", form_output(), *DRAFT)
def show_yaml(*states: Any) -> list[Component]:
    """Writes the form's spec into the text box as YAML, with what was worked out."""
    form = Composed(current_user(), current_draft(*states))
    try:
        values = parse_spec(expanded(form.finished())).model_dump(mode="json", exclude_defaults=True)
    except InputError as error:
        return refuse(form.draft, error)
    values["sources"] = [shortened(current_user(), source) for source in values["sources"]]
    return _draw(form.draft.changed(typed=form.draft.typed | {YAML: dump_yaml(values)}))


@on_click("save-template", form_output(), *DRAFT)
def save_as_template(*states: Any) -> list[Component]:
    """Saves the form's spec as a template."""
    form = Composed(current_user(), current_draft(*states), may_download=True)
    try:
        values = form.finished()
        with blaming(TEMPLATE_NAME):
            template = save_template(current_user(), form.entry(TEMPLATE_NAME), values)
    except InputError as error:
        return refuse(form.draft, error)
    return _draw(_without(form.draft, TEMPLATE_NAME), f"Saved as the template {template.name}.")


@on_click({"remove-template": ALL}, form_output(), *DRAFT)
def delete_template(*states: Any) -> list[Component]:
    """Removes the clicked template. The form keeps its settings, even if they came from that one."""
    draft = current_draft(*states)
    template = get_template(current_user(), clicked()["remove-template"])
    remove_template(current_user(), template)
    return _draw(draft, f"Removed the template {template.name}.")


def _fill(draft: Draft, text: str | bytes, label: str, name: str) -> list[Component]:
    try:
        filled, missing = origins.from_yaml(draft, text, label, name)
    except InputError as error:
        # A file's text goes into the box too, where it can be put right.
        shown = text if isinstance(text, str) else text[:LARGEST_FILE_BYTES].decode(errors="replace")
        place = PROJECT if PROJECT in error.by_setting else YAML
        return _draw(draft.changed(typed=draft.typed | {YAML: shown}).refused({place: str(error)}))
    notice = None
    if missing:
        notice = ui.with_code(
            f"No project on this server has {_listed(missing)}. Choose others below, or start it from its own folder "
            "with `rollhouse runs start`."
        )
    return _draw(_without(filled, YAML, PROJECT), notice)


def _without(draft: Draft, *paths: str) -> Draft:
    return draft.changed(typed={path: entry for path, entry in draft.typed.items() if path not in paths})


def _draw(draft: Draft, notice: Any = None, **keeping: Any) -> list[Component]:
    return draw_form(Composed(current_user(), draft), notice, **keeping)


def _link(label: str, id: str) -> Component:
    return html.Button(label, className="link", **ui.clickable(id))


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
