from typing import Any

from dash import ALL, Output, State, ctx, dcc, html, no_update
from dash.development.base_component import Component

from apps.accounts.models import Role
from apps.accounts.services import require
from apps.datasets.models import Dataset
from apps.runs.services.creation import start_run
from frontend import components as ui
from frontend import spec_form
from frontend.callbacks import current_user, navigation, on_click
from runtime.errors import InputError
from runtime.spec import dump_yaml, load_preset, load_yaml, parse_spec, preset_names

SETTINGS = State({"setting": ALL}, "value")


def layout(query: dict[str, str]) -> Component:
    require(current_user(), Role.OPERATOR)
    preset = query.get("preset", "quickstart")
    values, name, keep = load_preset(preset), preset, ""
    if query.get("dataset", "").isdecimal():
        dataset = Dataset.objects.get(pk=query["dataset"])
        values["sources"][0] |= {"name": "main", "data": {"dataset": dataset.name, "version": dataset.version}}
        name, keep = dataset.name, f"&dataset={dataset.pk}"
    presets = [
        dcc.Link(other, href=f"/runs/new?preset={other}{keep}", className="current" if other == preset else "")
        for other in preset_names()
    ]
    return ui.stack(
        ui.page_header(
            "New run", actions=[html.Span("Start from", className="muted"), html.Nav(presets, className="segments")]
        ),
        ui.card(None, ui.fields(ui.field("Run name", dcc.Input(name, id="run-name", type="text"), wide=True))),
        html.Div(spec_form.render(values), id="spec-form", className="stack"),
        ui.fold(
            "YAML",
            ui.field("Spec", dcc.Textarea("", id="spec-yaml", rows=14, className="code", spellCheck=False), wide=True),
            html.Div(
                [ui.button("Fill the form from this", "yaml-to-form"), ui.button("Show the form here", "form-to-yaml")],
                className="actions",
            ),
            note="Paste a spec file, or copy this form out as one",
        ),
        html.Div([html.Div(id="form-problem"), ui.button("Start run", "start-run", "primary")], className="form-foot"),
    )


@on_click("start-run", navigation(), Output("form-problem", "children"), State("run-name", "value"), SETTINGS)
def start(name: str, _: list[Any]) -> tuple[Any, Any]:
    try:
        return f"/runs/{start_run(current_user(), name, _form_values()).pk}", None
    except InputError as error:
        return no_update, ui.banner(str(error), "error")


@on_click({"source-edit": ALL}, Output("spec-form", "children", allow_duplicate=True), SETTINGS)
def edit_sources(_: list[Any]) -> list[Component]:
    values, edit = _form_values(), ctx.triggered_id["source-edit"]
    if edit == "add":
        values["sources"].append({"name": f"source-{len(values['sources']) + 1}"})
    else:
        del values["sources"][edit]
    return spec_form.render(values)


@on_click("yaml-to-form", Output("spec-form", "children", allow_duplicate=True), State("spec-yaml", "value"))
def fill_form(text: str) -> list[Component]:
    spec = parse_spec(load_yaml(text, "The spec"))
    return spec_form.render(spec.model_dump(mode="json", exclude_defaults=True))


@on_click("form-to-yaml", Output("spec-yaml", "value"), SETTINGS)
def show_yaml(_: list[Any]) -> str:
    return dump_yaml(parse_spec(_form_values()).model_dump(mode="json", exclude_defaults=True))


def _form_values() -> dict[str, Any]:
    """The calling callback has SETTINGS as its last state."""
    return spec_form.read({entry["id"]["setting"]: entry.get("value") for entry in ctx.states_list[-1]})
