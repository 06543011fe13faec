"""A run's name and cost rates, which can change at any time, and its spec, which cannot."""

from typing import Any

from dash import Output, State, dcc, html
from dash.development.base_component import Component

from apps.board import details
from apps.board.view import View
from apps.runs.models import Run
from apps.runs.services.presentation import edit_run
from frontend import components as ui
from frontend import forms
from frontend.callbacks import can_operate, current_user, on_click
from frontend.pages.run_frame import frame
from runtime.errors import InputError
from runtime.spec.schema import CostSpec


def layout(query: dict[str, str], run_id: int) -> Component:
    run = Run.objects.get(pk=run_id)
    form = ui.card(
        "Name and cost",
        ui.fields(ui.field("Run name", dcc.Input(run.name, id="new-name", type="text"), wide=True)),
        ui.fields(*forms.inputs(CostSpec, "", run.rates)),
        html.Div([ui.button("Save", "save-settings", "primary"), html.Div(id="settings-result")], className="actions"),
        note="New rates apply to the whole run, from its start.",
    )
    spec = details.spec(View(run))["yaml"]
    return frame(
        run,
        "Settings",
        form if can_operate() else None,
        ui.card("Spec", html.Pre(spec), note="Every setting, as the run began.") if spec else None,
    )


@on_click(
    "save-settings",
    Output("settings-result", "children"),
    State("new-name", "value"),
    State("run-id", "data"),
    forms.SETTINGS,
)
def save(name: str, run_id: int, _: list[Any]) -> Component:
    try:
        rates = CostSpec().model_dump() | forms.read(CostSpec, "", forms.entries())
        edit_run(current_user(), Run.objects.get(pk=run_id), name, rates)
    except InputError as error:
        return ui.banner(str(error), "error")
    return html.Span("Saved.", className="muted", role="status")
