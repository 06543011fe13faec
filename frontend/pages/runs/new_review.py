"""The callbacks that keep the new-run form's notes, its prompt, its check and its plan up to date."""

from typing import Any

from dash import ALL, Input, Output, State, callback, ctx, dcc, html, no_update, set_props
from dash.development.base_component import Component

from apps.accounts.models import Role
from apps.accounts.services import require
from apps.jobs.selectors import visible_jobs
from apps.runs.models import Job
from apps.workbench.checks import drop_check, start_check
from apps.workbench.planning import plan_run
from frontend import components as ui
from frontend.callbacks import current_user, on_click
from frontend.pages.runs import plan
from frontend.run_form.checking import Check, draw_check, draw_prompt, job_of, prompt_digest, spec_digest
from frontend.run_form.composing import Composed
from frontend.run_form.draft import DRAFT, current_draft
from frontend.run_form.drawing import draw_form
from frontend.run_form.fields import NUMBERS
from frontend.run_form.mistakes import WHOLE_FORM
from frontend.run_form.notes import Notes
from runtime.errors import InputError

CHECK = State("form-check", "data")


def beside(form: Composed) -> Component:
    """Draws the column beside the form. The first review fills in the check and the plan."""
    again = ui.button("Check now", "run-check", "small quiet", title="It also reads your code again")
    stores = [
        dcc.Store(id="draft-changed"),
        dcc.Store(id="form-check", data=Check().model_dump()),
        dcc.Store(id="plan-for"),
    ]
    cards = [
        _card("What the model sees", "form-prompt", draw_prompt(form, Check())),
        _card("Check", "form-findings", ui.loading(), again),
        _card("Plan", "plan", ui.loading(), html.Span("A prediction", className="muted")),
    ]
    return html.Aside([*cards, *stores], className="stack")


@callback(
    Output("run-form", "children"),
    Output({"note": ALL}, "children"),
    Output("form-prompt", "children"),
    Output("form-findings", "children"),
    Output("plan-for", "data"),
    Input("draft-changed", "data"),
    Input("form-check", "data"),
    State("form-shape", "data"),
    State("plan-for", "data"),
    *DRAFT,
    prevent_initial_call=True,
)
def review(_: Any, stored_check: dict[str, Any], shape: str, planned: Any, *states: Any) -> tuple[Any, ...]:
    """Redraws all that follows from the entries. The fields themselves are redrawn only if an answer changes them."""
    form = Composed(current_user(), current_draft(*states))
    check = Check.model_validate(stored_check)
    to_plan = {"spec": form.values, "cluster": form.cluster} if form.is_ready else {}
    side = draw_prompt(form, check), draw_check(form, check), no_update if to_plan == planned else to_plan
    note_paths = [output["id"]["note"] for output in ctx.outputs_list[1]]
    if form.shape != shape:
        return draw_form(form), [no_update] * len(note_paths), *side
    notes = Notes(form, check.refusal if check.digest == spec_digest(form) else {})
    for path in NUMBERS:
        set_props({"setting": path}, {"placeholder": notes.placeholder(path)})
    set_props("form-problem", {"children": notes.beside_buttons()})
    set_props("start-run", {"children": notes.start_label})
    return no_update, [notes.under(path) for path in note_paths], *side


@on_click("run-check", Output("form-check", "data"), CHECK, *DRAFT)
def run_check(stored_check: dict[str, Any], *states: Any) -> dict[str, Any]:
    """Starts a check of the form's spec, in place of the one before."""
    user = current_user()
    form = Composed(user, current_draft(*states), may_download=True)
    last = Check.model_validate(stored_check)
    if last.job:
        drop_check(user, last.job)
    check = Check(digest=spec_digest(form), prompt_digest=prompt_digest(form))
    if not form.is_ready:
        return check.model_dump()
    try:
        check.job = check.prompt_job = start_check(user, form.values, form.cluster).pk
    except InputError as error:
        check.refusal = dict(error.by_setting or {WHOLE_FORM: str(error)})
    # The prompts of the check before stay in view, unless this one was asked for to read the code again.
    rendered = job_of(form, last.prompt_job) if last.prompt_digest == check.prompt_digest else None
    if rendered and rendered.result.get("prompts") and last.digest != check.digest:
        check.prompt_job = rendered.pk
    return check.model_dump()


@callback(
    Output("check-phase", "children"),
    Input("check-poll", "n_intervals"),
    CHECK,
    # One request at a time, or a slow reply would always be overtaken by the next tick.
    running=[(Output("check-poll", "disabled"), True, False)],
    prevent_initial_call=True,
)
def watch_check(tick: int, stored_check: dict[str, Any]) -> Component:
    """Shows how far the check is, and asks for a review once it has ended."""
    require(current_user(), Role.OPERATOR)
    job_id = Check.model_validate(stored_check).job
    job = visible_jobs(current_user()).filter(pk=job_id, status__in=Job.UNDER_WAY).first() if job_id else None
    if job is None:
        set_props("draft-changed", {"data": f"check {job_id} ended, tick {tick}"})
    return ui.loading((job and job.phase) or "Checking")


@callback(Output("plan", "children"), Input("plan-for", "data"), prevent_initial_call=True)
def predict(to_plan: dict[str, Any] | None) -> Any:
    """Predicts the run's time and cost whenever its spec has changed."""
    require(current_user(), Role.OPERATOR)
    if not to_plan:
        return html.P("It appears once the form is complete.", className="muted")
    try:
        return plan.draw(plan_run(current_user(), to_plan["spec"], may_download=False, cluster=to_plan["cluster"]))
    except InputError as error:
        return html.P(f"None can be made. {error}", className="muted verbatim")


def _card(title: str, id: str, content: Any, extra: Component | None = None) -> Component:
    head = html.Div([html.H2(title), extra], className="card-title")
    return ui.card(None, head, html.Div(content, id=id, className="stack"))
