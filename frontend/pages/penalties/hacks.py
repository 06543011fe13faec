"""The page of a run's hack flags, its tasks in quarantine, and the audits of its stored rollouts."""

from typing import Any

from dash import ALL, Input, Output, State, callback, dcc, html
from dash.development.base_component import Component

from apps.infrastructure.selectors import visible_judges
from apps.jobs.selectors import get_job
from apps.jobs.services import cancel_job
from apps.penalties.selectors import get_audit_schedule
from apps.penalties.services import audits
from apps.runs.models import Job, Run
from apps.runs.selectors import get_run
from apps.runs.services.quarantine import quarantined_in, set_quarantine
from frontend import components as ui
from frontend.callbacks import can_operate, clicked, current_user, on_click
from frontend.pages.runs.frame import can_steer, frame
from runtime.errors import InputError

AUDITS_SHOWN = 5
READS = {"flagged": "What the patterns flag", "passes": "Those, and every pass", "all": "Every rollout"}
RUN = State("run-id", "data")
NEWS = Output("audit-news", "data", allow_duplicate=True)
OPTIONS = State("audit-steps", "value"), State("audit-judge", "value"), State("audit-reads", "value")


def layout(query: dict[str, str], run_id: int) -> Component:
    """Draws the flags to review, the quarantine and the audits. The query's `flag` names the flag to open."""
    run = get_run(current_user(), run_id)
    flag = query["flag"] if query.get("flag", "").isdecimal() else ""
    return frame(
        run,
        "Hacks",
        ui.widget("review", run=run.pk, flag=flag, edit=can_operate(), steer=can_steer(run)),
        ui.card(
            "Training data from the reviews",
            html.Div(ui.link_button("Make training data", f"/runs/{run.pk}/hacks/data"), className="actions"),
            note="Corrections that teach the model out of its hacks, and verdicts that teach a grader to find them.",
        ),
        html.Div(_quarantine(run), id="quarantine"),
        ui.card(
            "Audits of stored rollouts",
            _audit_form(run) if can_operate() else None,
            html.Div(_audits(run), id="audits"),
            dcc.Store(id="audit-news"),
            ui.widget("run-news", run=run.pk, store="audit-news", about="audits"),
            note="Patterns first, then a judge if you choose one. An audit adds flags, and changes no reward.",
        )
        if run.spec or run.stored_steps.exists()
        else None,
    )


@callback(Output("quarantine", "children"), Input("run-news", "data"), RUN, prevent_initial_call=True)
def refresh_quarantine(_: Any, run_id: int) -> Component | None:
    """Redraws the tasks in quarantine when the run changes."""
    return _quarantine(get_run(current_user(), run_id))


@callback(Output("audits", "children"), Input("audit-news", "data"), RUN, prevent_initial_call=True)
def refresh_audits(_: Any, run_id: int) -> Component:
    """Redraws the audits and their schedule when either changes."""
    return _audits(get_run(current_user(), run_id))


@on_click({"release": ALL, "source": ALL}, Output("run-news", "data", allow_duplicate=True), RUN)
def release(run_id: int) -> list[Any]:
    """Releases the clicked task from quarantine, and has the page redrawn."""
    run = get_run(current_user(), run_id)
    button = clicked()
    return ["released", set_quarantine(current_user(), run, button["source"], button["release"], False).number]


@on_click({"audit": ALL}, NEWS, *OPTIONS, RUN)
def audit(steps: str, judge: str | None, reads: str, run_id: int) -> list[Any]:
    """Starts an audit now, schedules audits or ends their schedule, as the clicked button says."""
    run = get_run(current_user(), run_id)
    action = clicked()["audit"]
    if action != "unschedule" and not (steps.strip().isdecimal() and 0 < int(steps) <= 1000):
        raise InputError("Give a number of steps, from 1 to 1000.")
    if action == "now":
        return [action, audits.start_audit(current_user(), run, int(steps), judge, reads).pk]
    audits.schedule_audits(current_user(), run, int(steps) if action == "schedule" else None, judge, reads)
    return [action, steps, judge, reads]


@on_click({"cancel-audit": ALL}, NEWS)
def cancel() -> list[Any]:
    """Cancels the clicked audit."""
    return ["cancelled", cancel_job(current_user(), get_job(current_user(), clicked()["cancel-audit"])).pk]


def _quarantine(run: Run) -> Component | None:
    is_steerable = can_steer(run)
    rows = [
        [
            html.Code(task),
            source,
            ui.button("Release", {"release": task, "source": source}, "small") if is_steerable else "",
        ]
        for source, tasks in quarantined_in(run).items()
        for task in tasks
    ]
    note = "These tasks are neither sampled nor trained on, from the batch after the change."
    return ui.card("In quarantine", ui.table(["Task", "Source", ""], rows), note=note) if rows else None


def _audit_form(run: Run) -> Component:
    names = list(visible_judges(current_user()).values_list("name", flat=True))
    reads = dcc.Dropdown(READS, "flagged", id="audit-reads", clearable=False, searchable=False)
    fields = ui.fields(
        ui.field("Steps", dcc.Input(str(audits.DEFAULT_STEPS), id="audit-steps", type="text")),
        ui.field("Judge", dcc.Dropdown(names, id="audit-judge", placeholder="None")),
        ui.field("The judge reads", reads),
    )
    buttons = [ui.button("Audit the last steps now", {"audit": "now"}, "primary")]
    buttons += [ui.button("Audit every so many steps", {"audit": "schedule"})] if can_steer(run) else []
    return ui.stack(fields, html.Div(buttons, className="actions"))


def _audits(run: Run) -> Component:
    rows = [
        [
            " to ".join(map(str, dict.fromkeys(job.input["steps"]))),
            job.input["rule"]["judge"] or html.Span("none", className="muted"),
            [ui.badge(job.status), f" {job.done} of {job.total} parts" if job.done < job.total else ""],
            job.error or _outcome(job.result),
            ui.button("Cancel", {"cancel-audit": job.pk}, "small")
            if job.status in Job.UNDER_WAY and can_operate()
            else ui.ago(job.created),
        ]
        for job in audits.audits_of(run)[:AUDITS_SHOWN]
    ]
    table = ui.table(["Steps", "Judge", "Status", "Found", ""], rows) if rows else None
    return ui.stack(_schedule(run), table)


def _schedule(run: Run) -> Component:
    if (schedule := get_audit_schedule(current_user(), run)) is None:
        return html.P("No audit is scheduled.", className="muted")
    text = f"Scheduled every {schedule.every} steps, with {schedule.judge or 'patterns alone'}."
    if not schedule.can_start:
        text += f" It is on hold, since {schedule.author} is no longer an operator. Set it again."
    end = ui.button("End the schedule", {"audit": "unschedule"}, "small") if can_operate() else None
    return html.Div([text, end], className="actions")


def _outcome(result: dict[str, float]) -> str:
    found = "{} of {} rollouts flagged; {} new flags.".format(
        *(result.get(key, 0) for key in ("flagged", "rollouts", "new_flags"))
    )
    trouble = {"errors": "gave an error", "judge_failures": "judge calls failed", "judge_unusable": "answers unusable"}
    return " ".join([found, *(f"{result[key]} {what}." for key, what in trouble.items() if result.get(key))])
