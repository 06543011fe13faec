"""The page that starts a run: from scratch, a preset, a template or a spec file, or as a duplicate or a fork."""

from typing import Any
from uuid import uuid4

from dash import ALL, Input, Output, State, callback, clientside_callback, html, no_update
from dash.development.base_component import Component

from apps.accounts.models import Role
from apps.accounts.services import require
from apps.common.names import clean_name
from apps.runs.selectors import get_run
from apps.runs.services.creation import fork_run, start_run
from apps.runs.services.sweeps import start_sweep
from apps.workbench.checks import drop_check
from apps.workbench.services import start_trial
from frontend import components as ui
from frontend.callbacks import current_user, navigation, on_click
from frontend.pages.jobs import detail as jobs
from frontend.pages.runs import new_origins, new_review
from frontend.run_form.checking import Check
from frontend.run_form.composing import Composed
from frontend.run_form.draft import DRAFT, NAME, current_draft
from frontend.run_form.drawing import draw_form, draw_found
from frontend.run_form.notes import Notes
from frontend.run_form.origins import from_query
from frontend.run_form.variants import read_variants
from runtime.errors import InputError
from runtime.spec.mistakes import blaming

# Hands the form's entries to assets/draft.js, which keeps them in the browser and asks for a review.
clientside_callback(
    """(values, inherited, draft) => {
      if (!draft) return;
      const fields = dash_clientside.callback_context.inputs_list[0];
      const entries = Object.fromEntries(fields.map(({ id, value }) => [id.setting, value ?? null]));
      document.dispatchEvent(new CustomEvent("draftchange", { detail: { draft, entries, inherited } }));
    }""",
    Input({"setting": ALL}, "value"),
    Input({"inherited": ALL}, "data"),
    Input("draft", "data", allow_optional=True),
)


def layout(query: dict[str, str]) -> Component:
    """Draws the form, filled from the query's `fork` and `step`, `duplicate`, `preset`, `template` or `dataset`."""
    user = current_user()
    require(user, Role.OPERATOR)
    form = Composed(user, from_query(user, query))
    parts = [html.Div(draw_form(form, stage="opened"), id="run-form"), new_review.beside(form)]
    return ui.stack(html.Div(parts, className="new-run"), html.Div(id="trial"), *new_origins.stores(query))


@callback(Output("found-settings", "children"), Input("setting-search", "value"), *DRAFT, prevent_initial_call=True)
def search(_: str | None, *states: Any) -> list[Any]:
    """Draws the settings that fit the search."""
    form = Composed(current_user(), current_draft(*states))
    # The results open at the foot of the screen.
    return [*draw_found(form, Notes(form)), html.Div(ui.widget("show-found"), key=uuid4().hex, hidden=True)]


@on_click(
    "start-run",
    navigation(),
    new_origins.form_output(),
    Output("trial", "children", allow_duplicate=True),
    State("form-check", "data"),
    *DRAFT,
)
def start(check: dict[str, Any], *states: Any) -> tuple[Any, Any, Any]:
    """Starts the run or the sweep and goes to its page, or marks why it was refused."""
    user = current_user()
    form = Composed(user, current_draft(*states), may_download=True)
    try:
        address = _launch(form)
    except InputError as error:
        return no_update, new_origins.refuse(form.draft, error), no_update
    if job_id := Check.model_validate(check).job:
        drop_check(user, job_id)
    return address, no_update, ui.widget("draft", stage="started", user=user.pk, forget=form.draft.address)


@on_click("try-run", Output("trial", "children"), new_origins.form_output(), *DRAFT)
def try_out(*states: Any) -> tuple[Any, Any]:
    """Starts a trial of a few rollouts, and shows it under the form."""
    form = Composed(current_user(), current_draft(*states), may_download=True)
    try:
        job = start_trial(current_user(), form.finished(), {}, form.cluster)
    except InputError as error:
        return no_update, new_origins.refuse(form.draft, error)
    return html.Div([ui.widget("scroll-here"), jobs.watch([job])], key=str(job.pk)), no_update


def _launch(form: Composed) -> str:
    """Queues what the form describes, and returns the address of its page."""
    user = current_user()
    spec = form.finished()
    with blaming(NAME):
        name = clean_name(form.name, "run")
    if form.draft.fork_of:
        parent_id, step = form.draft.fork_of
        return f"/runs/{fork_run(user, get_run(user, parent_id), name, step, spec=spec, cluster=form.cluster).pk}"
    variants = read_variants(form)
    if variants.is_sweep:
        sweep = start_sweep(user, name, spec, variants.grid, variants.seeds, form.cluster)
        return f"/sweeps/{sweep.pk}"
    return f"/runs/{start_run(user, name, spec, form.cluster).pk}"
