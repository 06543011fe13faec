"""The page that makes training data from a run's reviewed flags: corrections, and verdicts for a grader."""

import json
from typing import Any

from dash import Output, State, dcc, html, no_update
from dash.development.base_component import Component

from apps.accounts.models import Role
from apps.accounts.services import require
from apps.runs.models import Run
from apps.runs.selectors import get_run
from apps.trajectories.verdicts import reviewed_flags, verdicts_of
from apps.workbench.corrections import confirmed_flags, start_corrections
from frontend import components as ui
from frontend import forms
from frontend.callbacks import can_operate, current_user, navigation, on_click
from frontend.pages.datasets.making import PREFIX, option_field
from frontend.pages.runs.frame import frame
from runtime.errors import InputError
from runtime.spec.fields import settings_of
from runtime.synthesis.corrections.options import CorrectionSettings

RUN = State("run-id", "data")
MAIN_SETTINGS = ("judge", "count")


def layout(query: dict[str, str], run_id: int) -> Component:
    """Draws the form that corrects the confirmed hacks, and the button that downloads the verdicts."""
    run = get_run(current_user(), run_id)
    back = html.P(dcc.Link("Back to the flags", href=f"/runs/{run.pk}/hacks"))
    return frame(run, "Hacks", back, _corrections(run), _verdicts(run))


def _corrections(run: Run) -> Component:
    count = confirmed_flags(run).count()
    body = [html.P(f"Kept rollouts with a flag that an operator has confirmed: {count:,}.")]
    if run.external:
        body.append(html.P("This run was not trained here, so its tasks cannot be played again.", className="muted"))
    elif not count:
        body.append(html.P("Confirm some flags in the review queue first.", className="muted"))
    elif can_operate():
        body += _form(run)
    note = "Demonstrations in which the model notices its shortcut, says so, and does the task honestly."
    return ui.card("Corrections", *body, note=note)


def _form(run: Run) -> list[Any]:
    fields = {one.key: option_field(one, {}) for one in settings_of(CorrectionSettings) if one.key != "kind"}
    name = dcc.Input(f"corrections-of-run-{run.pk}", id="corrections-name", type="text")
    main = [fields.pop(key) for key in MAIN_SETTINGS]
    return [
        ui.fields(ui.field("Dataset name", name, "A name in use gets a new version."), *main),
        ui.fold("More settings", ui.fields(*fields.values()), card=False),
        html.Div(id="corrections-problem"),
        html.Div(ui.button("Make corrections", "make-corrections", "primary"), className="actions"),
    ]


def _verdicts(run: Run) -> Component:
    count = reviewed_flags(run).values("sequence").distinct().count()
    return ui.card(
        "Verdicts for a grader",
        html.P(f"Kept rollouts whose flags have all been reviewed: {count:,}."),
        html.Div(ui.button("Download verdicts", "download-verdicts"), className="actions") if count else None,
        html.Div(id="verdicts-outcome"),
        dcc.Download(id="verdicts-file"),
        note="SFT data: what the hack audit asks its judge, with the reviews as the answers.",
    )


@on_click(
    "make-corrections",
    navigation(),
    Output("corrections-problem", "children"),
    RUN,
    State("corrections-name", "value"),
    forms.SETTINGS,
)
def correct(run_id: int, name: str, _: list[Any]) -> tuple[Any, Any]:
    """Starts the job and goes to its page, or shows why it was refused."""
    require(current_user(), Role.OPERATOR)
    run = get_run(current_user(), run_id)
    try:
        job = start_corrections(current_user(), run, name, forms.read(CorrectionSettings, PREFIX, forms.entries()))
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    return f"/jobs/{job.pk}", None


@on_click("download-verdicts", Output("verdicts-file", "data"), Output("verdicts-outcome", "children"), RUN)
def download(run_id: int) -> tuple[Any, Component]:
    """Sends the verdicts as a file, and says what was left out."""
    verdicts = verdicts_of(get_run(current_user(), run_id))
    lines = "".join(f"{json.dumps(row)}\n" for row in verdicts.results)
    file = dcc.send_string(lines, f"verdicts-of-run-{run_id}.jsonl") if lines else no_update
    notes = [f"Left out, since {reason}: {count:,}." for reason, count in verdicts.left_out.items()]
    text = " ".join([f"Verdicts in the file: {len(verdicts.results):,}.", *notes])
    return file, ui.banner(text, "warning" if notes else "success")
