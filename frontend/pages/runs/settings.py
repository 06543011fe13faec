"""The page of a run's name, labels, notes and cost rates, which can change, and of its spec, which cannot."""

from typing import Any

from dash import Output, State, dcc, html, set_props
from dash.development.base_component import Component

from apps.harnesses.selectors import original_harness
from apps.runs.models import Run
from apps.runs.selectors import get_run
from apps.runs.services.presentation import edit_run
from frontend import components as ui
from frontend import forms
from frontend.callbacks import can_operate, current_user, on_click
from frontend.edits import Edit, Values, as_text
from frontend.harness_picker import shortened
from frontend.pages.runs.frame import frame
from frontend.pages.runs.labelling import join_labels, split_labels
from frontend.pages.runs.webhook import webhook_card
from frontend.run_form.answers import name_of_tasks
from frontend.tidying import tidying_controls
from runtime.errors import InputError
from runtime.spec import RunSpec, dump_yaml, parse_spec
from runtime.spec.harness import HarnessSpec
from runtime.spec.schema import CostSpec

# By field of the run, the id of its input.
TEXT_INPUTS = {"name": "new-name", "project": "run-project", "labels": "run-labels", "notes": "run-notes"}
EDIT = Edit(
    "settings-seen",
    {key: f"the {key}" for key in TEXT_INPUTS} | {key: f"the {key} rate" for key in ("rollout", "training", "grading")},
)


def layout(query: dict[str, str], run_id: int) -> Component:
    """Draws the form for the name and the rates, above the run's sources and its spec."""
    run = get_run(current_user(), run_id)
    shown = _shown(run)
    name, project, labels = (
        dcc.Input(shown[key], id=TEXT_INPUTS[key], type="text") for key in ("name", "project", "labels")
    )
    form = ui.card(
        "Name, labels and cost",
        ui.fields(
            ui.field("Run name", name, wide=True),
            ui.field("Project", project),
            ui.field("Labels", labels, "With commas between them."),
        ),
        ui.field("Notes", dcc.Textarea(run.notes, id="run-notes", rows=3), "Public links do not show them."),
        ui.fields(*forms.inputs(CostSpec, "", run.rates)),
        html.Div([ui.button("Save", "save-settings", "primary"), ui.outcome("settings-result")], className="actions"),
        EDIT.store(shown),
        note="New rates apply to the whole run, from its start.",
    )
    note = "An archived run is left out of the lists, and stays as it is. A deleted one goes to the bin first."
    editable = (
        [form, webhook_card(run), ui.card("Archive or delete", html.Div(tidying_controls(run)), note=note)]
        if can_operate()
        else []
    )
    return frame(run, "Settings", *editable, *(_spec(parse_spec(run.spec)) if run.spec else []))


def _spec(spec: RunSpec) -> list[Component]:
    rows = [
        [
            html.B(source.name),
            f"{source.weight:g}" if source.is_trained_on else "evaluation only",
            html.Span(name_of_tasks(source.data.model_dump()), className="code wrap"),
            source.environment.kind,
            _harnesses(source.harnesses),
            _harnesses(source.held_out_arms),
        ]
        for source in spec.all_sources
    ]
    chosen = spec.model_dump(mode="json", exclude_defaults=True)
    chosen["sources"] = [shortened(current_user(), source) for source in chosen["sources"]]
    whole = ui.fold("Every setting", html.Pre(dump_yaml(spec.model_dump(mode="json"))), card=False)
    return [
        ui.card("Sources", ui.table(["Name", "Weight", "Tasks", "Environment", "Harnesses", "Held out"], rows)),
        ui.card("Spec", html.Pre(dump_yaml(chosen)), whole, note="What differs from the defaults, as the run began."),
    ]


def _harnesses(harnesses: list[HarnessSpec]) -> Any:
    def named(harness: HarnessSpec) -> Component:
        values = harness.model_dump(mode="json")
        original = original_harness(current_user(), values)
        if original is None:
            return html.Span(harness.name)
        label = original.reference if original.is_same_as(values) else f"{harness.name} (from {original.reference})"
        return dcc.Link(label, href=f"/harnesses/{original.reference}")

    return html.Span([*map(named, harnesses)], className="actions") if harnesses else "–"


@on_click(
    "save-settings",
    Output("settings-result", "children"),
    *(State(id, "value") for id in TEXT_INPUTS.values()),
    State("run-id", "data"),
    EDIT.seen,
    forms.SETTINGS,
)
def save(name: str, project: str, labels: str, notes: str, run_id: int, seen: Values, _: list[Any]) -> Component:
    """Saves what was changed of the run's name, labels, notes and cost rates, and shows them as they now are."""
    user = current_user()
    typed = {"name": name, "project": project, "labels": labels, "notes": notes}
    typed = forms.entries() | {key: as_text(text) for key, text in typed.items()}
    try:
        with EDIT.saving(seen, typed, lambda: _shown(get_run(user, run_id))) as changes:
            typed_rates = CostSpec().model_dump() | forms.read(CostSpec, "", changes)
            rates = {key: rate for key, rate in typed_rates.items() if key in changes}
            texts = {key: changes[key] for key in TEXT_INPUTS if key in changes}
            if "labels" in texts:
                texts["labels"] = split_labels(texts["labels"])
            run = edit_run(user, get_run(user, run_id), rates=rates or None, **texts)
    except InputError as error:
        return ui.banner(str(error), "error")
    shown = _shown(run)
    for key, text in shown.items():
        set_props(TEXT_INPUTS.get(key, {"setting": key}), {"value": text})
    EDIT.remember(shown)
    return html.Span("Saved.", className="muted", role="status")


def _shown(run: Run) -> Values:
    rates = CostSpec().model_dump() | run.rates
    texts = {"name": run.name, "project": run.project, "labels": join_labels(run.labels), "notes": run.notes}
    return texts | {key: as_text(rate) for key, rate in rates.items()}
