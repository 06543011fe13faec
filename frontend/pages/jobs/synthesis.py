"""A job that makes tasks: its funnel and spending so far, the dataset that it made, and the form that resumes it."""

from typing import Any
from urllib.parse import urlencode

from dash import Output, State, dcc, html, no_update
from dash.development.base_component import Component

from apps.accounts.models import Role
from apps.accounts.services import require
from apps.datasets.selectors import versions_made_by
from apps.jobs.selectors import get_job
from apps.runs.models import Job
from apps.workbench import synthesis
from frontend import components as ui
from frontend import forms
from frontend.callbacks import can_operate, current_user, navigation, on_click
from frontend.pages.jobs.audit import judge_accounts
from runtime.errors import InputError
from runtime.spec import dump_yaml
from runtime.spec.fields import Setting, settings_of
from runtime.synthesis.budget import tokens_in
from runtime.synthesis.funnel import Progress, Tally
from runtime.synthesis.options import SynthesisOptions

PREFIX = "options."
# Of the settings that may change, those that the form offers. The REST route takes the others too.
OFFERED = ("count", "minutes", "tokens", "at_once")


def draw(job: Job, details: Component | None = None) -> Component:
    """Draws what a job has done so far, whatever its status. `details` are its kind's own, and follow the funnel."""
    options, progress = synthesis.options_of(job), synthesis.progress_of(job)
    limit = job.result.get("stopped_by")
    # While it is at work the page is drawn anew each second, which would close a fold.
    is_over = job.status not in Job.UNDER_WAY
    ran_out = f"The budget of {limit} ran out, and it kept what it had. To go on, resume it with a larger one."
    totals = _tiles(options, progress), judge_accounts(progress["judge_usage"]), _dataset_link(job)
    return ui.stack(
        ui.banner(ran_out, "warning") if limit else None,
        ui.card(None, *totals) if progress["funnel"] else None,
        _funnel(job, progress) if progress["funnel"] else None,
        details,
        _notes(job.result["notes"]) if job.result.get("notes") else None,
        ui.fold("Settings", _settings(options), note="Those that differ from the defaults") if is_over else None,
        _resuming(job, options, bool(progress["funnel"])) if can_operate() and synthesis.may_go_on(job) else None,
    )


def _tiles(options: SynthesisOptions, progress: Progress) -> Component:
    tried = sum(tally["tried"] for tally in progress["funnel"].values())
    kept = sum(tally["kept"] for tally in progress["funnel"].values())
    minutes = f"of a budget of {options.minutes:,g}" if options.minutes else "with no limit"
    tokens = f"of a budget of {options.tokens:,}" if options.tokens else "with no limit"
    return ui.tiles(
        ("Tasks", f"{progress['tasks']:,}", f"of at most {options.count:,}"),
        ("Dropped", f"{tried - kept:,}", f"of {tried:,} tried"),
        ("Minutes", f"{progress['seconds'] / 60:,.1f}", minutes),
        *([("Tokens", f"{tokens_in(progress['judge_usage']):,.0f}", tokens)] if options.judges() else []),
    )


def _settings(options: SynthesisOptions) -> Component:
    chosen = options.model_dump(mode="json", exclude_defaults=True)
    return html.Pre(ui.visible(dump_yaml(chosen)), className="verbatim")


def _dataset_link(job: Job) -> Component | None:
    made = versions_made_by(current_user(), job.pk).first()
    if made is None:
        return None
    is_new = made.pk == job.result.get("dataset")
    label = "See the dataset" if is_new else f"See {made}, which it made earlier"
    return html.Div(ui.link_button(label, f"/datasets/{made.pk}", "primary" if is_new else ""))


def _funnel(job: Job, progress: Progress) -> Component:
    rows = [
        [
            html.Code(route),
            f"{tally['tried']:,}",
            f"{tally['kept']:,} ({tally['kept'] / tally['tried']:.0%})",
            _reasons(job, route, tally),
        ]
        for route, tally in progress["funnel"].items()
    ]
    table = html.Div(ui.table(["Route", "Tried", "Kept", "Dropped"], rows), className="funnel")
    return ui.card("Funnel", table, note="Each reason leads to the candidates that were dropped for it.")


def _reasons(job: Job, route: str, tally: Tally) -> Any:
    def link(reason: str) -> Component:
        return dcc.Link(reason, href=f"/jobs/{job.pk}/dropped?{urlencode({'route': route, 'reason': reason})}")

    reasons = [html.P([f"{count:,} · ", link(reason)]) for reason, count in tally["dropped"].items()]
    return reasons or html.Span("none", className="muted")


def _notes(notes: list[str]) -> Component:
    return ui.card("Notes", *(html.P(ui.visible(note), className="wrap") for note in notes))


def _offered(options: SynthesisOptions) -> list[Setting]:
    settings = {setting.key: setting for setting in settings_of(type(options))}
    return [settings[key] for key in OFFERED if key in options.ADJUSTABLE and (key != "tokens" or options.judges())]


def _resuming(job: Job, options: SynthesisOptions, has_work: bool) -> Component:
    inputs = [forms.input_for(PREFIX + one.key, one, getattr(options, one.key)) for one in _offered(options)]
    is_cut_short = has_work and job.status != Job.Status.FINISHED
    buttons = [ui.button("Resume", "resume-job", "primary" if is_cut_short else "")]
    if job.kind in synthesis.makers():
        # One that failed before its first candidate most likely has a wrong setting.
        form = f"/datasets/make/{job.kind}?like={job.pk}"
        buttons.append(ui.link_button("Start afresh with other settings", form, "" if has_work else "primary"))
    return ui.card(
        "Make more" if job.status == Job.Status.FINISHED and job.kind in synthesis.makers() else "Go on",
        ui.fields(*inputs),
        html.Div([*buttons, html.Div(id="resume-problem")], className="actions"),
        dcc.Store(id="resumed-id", data=job.pk),
        note="It keeps the work so far, and ends in a new version of the dataset.",
    )


@on_click("resume-job", navigation(), Output("resume-problem", "children"), State("resumed-id", "data"), forms.SETTINGS)
def resume(job_id: int, _: list[Any]) -> tuple[Any, Any]:
    """Resumes the job and draws its page anew, or shows why it was refused."""
    require(current_user(), Role.OPERATOR)
    job, entries = get_job(current_user(), job_id), forms.entries()
    try:
        offered = _offered(synthesis.options_of(job))
        changes = {one.key: forms.parse_entry(one, entries.get(PREFIX + one.key), one.key) for one in offered}
        job = synthesis.resume_job(current_user(), job, changes)
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    # Only another address has the page drawn anew.
    return f"/jobs/{job.pk}?attempt={job.attempt + 1}", None
