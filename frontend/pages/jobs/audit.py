"""An audit's result: what ran, what it found, and which tasks to leave out."""

from itertools import groupby
from typing import Any
from uuid import uuid4

from dash import ALL, State, ctx, dcc, html
from dash.development.base_component import Component

from apps.datasets.editing import count_tasks
from apps.jobs.selectors import get_job
from apps.runs.models import Job
from apps.workbench import studies
from frontend import components as ui
from frontend.callbacks import can_operate, current_user, navigation, on_click
from runtime.jobs.audit import AuditResult
from runtime.jobs.auditing.agreement import describe_agreement
from runtime.jobs.auditing.findings import KINDS, MOST_LISTED, PARTS, Part

NEEDS: dict[Part, str] = {
    "stability": "tasks with a sandbox, and reruns",
    "strength": "tasks with a sandbox, reruns and mutants",
    "screening": "tasks with a sandbox",
    "probing": "a judge, and tasks with a sandbox",
    "pass_rates": "a model",
    "review": "a model and a judge",
    "agreement": "a rubric for a judge, and several judgements",
}


def draw(job: Job) -> Component:
    """Draws the counts, the findings of each kind, and the form that leaves tasks out."""
    result: AuditResult = job.result
    tiles = ui.tiles(
        ("Audited", f"{result['tasks']:,}", f"of {count_tasks(result['of'])}"),
        ("With findings", f"{result['flagged']:,}", "listed below"),
        ("Clear", f"{result['clear']:,}", "in the parts that ran"),
        ("Not fully checked", f"{result['tasks'] - result['flagged'] - result['clear']:,}", "and with no finding"),
    )
    parts = ui.table(["Part", "Tasks checked"], [[title, _coverage(part, result)] for part, title in PARTS.items()])
    records = ui.download_button("Every task's record", f"/api/v1/jobs/{job.pk}/download/", "small")
    can_exclude = can_operate() and (result["counts"] or any(rate in (0, 1) for rate, _ in result["pass_rates"]))
    has_leaks = result["counts"].keys() & {"leak", "possible-leak"}
    foot = [
        html.Div("The other tasks stay in their splits, and this version stays as it is.", className="muted"),
        ui.link_button("Clean the leaks instead", f"/datasets/{job.input['dataset']}/clean") if has_leaks else None,
        ui.button("Make a version without the ticked tasks", "exclude-findings", "primary"),
    ]
    return ui.stack(
        ui.card(None, tiles, parts, judge_accounts(result["judge_usage"]), html.Div(records)),
        *(_findings(kind, result) for kind in KINDS if kind in result["counts"]),
        _pass_rates(job) if result["pass_rates"] else None,
        html.Div(foot, className="form-foot") if can_exclude else None,
        dcc.Store(id="audit-id", data=job.pk),
    )


def judge_accounts(usage: dict[str, Any]) -> Component | None:
    """Draws what a job asked of each judge."""
    lines = [
        f"The judge {name} took {used.get('calls', 0):,.0f} calls and "
        f"{used.get('input_tokens', 0) + used.get('output_tokens', 0):,.0f} tokens, at a cost of "
        f"{used.get('cost', 0):.2f}. Unusable answers: {used.get('unusable', 0):,.0f} of {used.get('answers', 0):,.0f}."
        for name, used in usage.items()
    ]
    return html.P(" ".join(lines), className="muted") if lines else None


def _coverage(part: Part, result: AuditResult) -> Any:
    if (ran := result["parts"].get(part)) is None:
        return html.Span(f"Not run. It needs {NEEDS[part]}.", className="muted")
    causes = [
        html.P(html.Small(f"{count:,} not checked: {ui.visible(cause)}")) for cause, count in ran["unchecked"].items()
    ]
    figures = describe_agreement(result["agreement"]) if part == "agreement" else ()
    return [f"{ran['checked']:,} of {result['tasks']:,}", *(html.P(html.Small(one)) for one in figures), *causes]


def _findings(kind: str, result: AuditResult) -> Component:
    about, count = KINDS[kind], result["counts"][kind]
    by_task = groupby((one for one in result["findings"] if one["kind"] == kind), lambda one: one["task"])
    rows: list[list[Any]] = [
        [_tick("task", task, ui.visible(task), about.is_certain), [_evidence(one) for one in own]]
        for task, own in by_task
    ]
    if count > MOST_LISTED:
        rest = _tick("rest", kind, f"{count - MOST_LISTED:,} more", about.is_certain)
        rows.append([rest, "Their evidence is in every task's record, above."])
    table = html.Div(ui.table(["Task", "Finding"], rows), className="findings")
    return ui.card(f"{about.title} ({count:,})", table, note=about.meaning)


def _evidence(finding: dict[str, str]) -> Component:
    evidence = html.Pre(ui.visible(finding["evidence"]) or "[no output]", className="verbatim")
    return html.Details([html.Summary(ui.visible(finding["summary"])), evidence])


def _pass_rates(job: Job) -> Component:
    result: AuditResult = job.result
    kinds = {rate: kind for kind, rate in studies.RATES.items()}
    rows = [
        [
            _tick("kind", kinds[rate], f"{rate:.0%}", False) if rate in kinds else f"{rate:.0%}",
            [count_tasks(count), html.Progress(value=str(count), max=result["tasks"])],
        ]
        for rate, count in result["pass_rates"]
    ]
    note = f"Of {result['rollouts']} rollouts by {job.input['model']}. Rollouts that all end alike give no advantage."
    return ui.card("Pass rates", html.Div(ui.table(["Passed", "Tasks"], rows), className="findings"), note=note)


def _tick(what: str, value: str, label: str, is_on: bool) -> Any:
    """Draws a checkbox that leaves tasks out. `what` is "task", a whole "kind", or the unlisted "rest" of a kind."""
    if not can_operate():
        return label
    options: Any = [{"label": label, "value": value}]
    return dcc.Checklist(options, [value] * is_on, id={"leave-out": what, "key": uuid4().hex})


@on_click("exclude-findings", navigation(), State("audit-id", "data"), State({"leave-out": ALL, "key": ALL}, "value"))
def exclude(job_id: int, _: list[Any]) -> str:
    """Makes a version of the dataset without the ticked tasks, and goes to its page."""
    job = get_job(current_user(), job_id)
    ticked = {"task": list[str](), "kind": list[str](), "rest": list[str]()}
    for entry in ctx.states_list[-1]:
        ticked[entry["id"]["leave-out"]] += entry.get("value") or []
    unlisted = [task for kind in ticked["rest"] for task in studies.tasks_with(job, [kind])[MOST_LISTED:]]
    return f"/datasets/{studies.exclude_findings(current_user(), job, ticked['task'] + unlisted, ticked['kind']).pk}"
