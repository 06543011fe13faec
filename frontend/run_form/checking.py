"""Draws what stands beside the form: the prompt as the model will see it, and the findings of the check."""

from typing import Any

from dash import dcc, html
from dash.development.base_component import Component
from pydantic import BaseModel

from apps.infrastructure.services import endpoints
from apps.jobs.selectors import visible_jobs
from apps.runs.models import Job
from frontend import components as ui
from frontend.run_form.composing import Composed
from frontend.run_form.draft import digest_of
from frontend.run_form.mistakes import with_labels
from rollhouse.events import CheckFinding
from runtime.errors import InputError
from runtime.harness.agent import opening
from runtime.judges.needs import judges_needed
from runtime.rollout.check.findings import summarise_findings
from runtime.spec import RunSpec

LONGEST_PROMPT_SHOWN = 6000
LONGEST_ANSWER_SHOWN = 200
# From the gravest to the mildest.
LEVELS = ("blocker", "error", "warning", "note", "ok")


class Check(BaseModel):
    """What the page remembers of the newest check that it asked for."""

    # Of the spec and the machine that were checked.
    digest: str = ""
    job: int | None = None
    # The mistakes, by dotted path, for which the server refused the spec before any job was started.
    refusal: dict[str, str] = {}
    # The job that renders the prompts, and a hash of what they depend on. Most changes leave them as they are.
    prompt_job: int | None = None
    prompt_digest: str = ""


def spec_digest(form: Composed) -> str:
    """Returns a hash of all that a check depends on."""
    return digest_of([form.values, form.cluster])


def prompt_digest(form: Composed) -> str:
    """Returns a hash of all that the prompts depend on."""
    return digest_of([form.values.get(key) for key in ("model", "sources", "code")])


def job_of(form: Composed, job_id: int | None) -> Job | None:
    """Returns one of the page's checks, unless it has been deleted since."""
    return visible_jobs(form.offer.user).filter(pk=job_id, kind="check").first() if job_id else None


def draw_prompt(form: Composed, check: Check) -> list[Any]:
    """Draws the first task's prompt: exactly, if a check has rendered it, and until then as its messages."""
    job = job_of(form, check.prompt_job) if check.prompt_digest == prompt_digest(form) else None
    if prompts := job.result.get("prompts") if job else None:
        first, *others = prompts
        folded = [ui.fold(f"{one['source']} on {one['harness']}", *_rendered(one), card=False) for one in others]
        return [*_rendered(first), _answer(form), *folded]
    tasks = form.tasks[0]
    if tasks is None or form.spec is None:
        is_chosen = form.entry("sources.0.tasks") is not None
        waiting = "It appears once the check has read the tasks." if is_chosen else "Choose the tasks to see it."
        return [html.P(waiting, className="muted")]
    harness = form.spec.sources[0].harnesses[0]
    lines: list[Any] = []
    for message in opening(harness, tasks.first.messages):
        lines += [html.B(f"{message['role']}\n"), _shortened(message["content"]), "\n"]
    tools = " and describes the tools" if harness.tools or tasks.first.tools else ""
    note = html.Small(f"These are its messages. The check adds the model's chat template{tools}.")
    return [_prompt_box(lines), note, _answer(form)]


def draw_check(form: Composed, check: Check) -> list[Any]:
    """Draws the findings, or what they wait for. A spec that has not been checked yet presses the button itself."""
    if not form.is_ready:
        due = "the marked fields are put right" if form.mistakes else "the four questions are answered"
        return [html.P(f"It runs once {due}.", className="muted")]
    job = job_of(form, check.job)
    if check.digest != spec_digest(form):
        if form.spec and _asks_a_judge(form.spec):
            return [
                html.P("It asks the judge a few questions, so it waits for you to press the button.", className="muted")
            ]
        press = html.Div(ui.widget("press-when-quiet", button="run-check"), key=spec_digest(form), hidden=True)
        return [ui.loading("Checking"), press]
    if check.refusal:
        return [ui.banner("The server would refuse this run. The form shows why.", "error")]
    if job is None or job.status == Job.Status.CANCELLED:
        return [html.P("It was cancelled.", className="muted")]
    if job.status in Job.UNDER_WAY:
        waiting = html.Div(ui.loading(job.phase or "Checking"), id="check-phase")
        return [waiting, dcc.Interval(id="check-poll", interval=1000)]
    if job.error:
        return [ui.banner(ui.visible(job.error), "error")]
    return _findings(form, [CheckFinding.model_validate(finding) for finding in job.result["findings"]])


def _asks_a_judge(spec: RunSpec) -> bool:
    try:
        return bool(judges_needed(spec, endpoints()))
    except InputError:
        return False  # The check will be refused, with the reason, before anything is asked.


def _findings(form: Composed, findings: list[CheckFinding]) -> list[Any]:
    findings = sorted(findings, key=lambda finding: LEVELS.index(finding.level))
    summary = summarise_findings(findings)
    passed = [_finding(form, finding) for finding in findings if finding.level == "ok"]
    others = [_finding(form, finding) for finding in findings if finding.level != "ok"]
    in_order = html.Ul(passed, className="check-findings")
    return [
        html.P(html.B(summary), role="status"),
        html.Ul(others, className="check-findings"),
        ui.fold("In order", in_order, note=f"{len(passed)} of {len(findings)} findings", card=False)
        if passed
        else None,
    ]


def _finding(form: Composed, finding: CheckFinding) -> Component:
    names = [source.get("name", "main") for source in form.values["sources"]]
    index = names.index(finding.source) if finding.source in names else 0
    place = f"{finding.source}: " if finding.source and names != [finding.source] else ""
    text = with_labels(form, ui.visible(f"{place}{finding.text} {finding.cure}".strip()), index)
    return html.Li(text, className=finding.level, title=f"{finding.level.capitalize()}, about {finding.topic}")


def _rendered(prompt: dict[str, Any]) -> list[Component]:
    note = html.Small(
        f"Task {ui.visible(prompt['task']):.80}, with the model's chat template: {prompt['tokens']:,} tokens."
    )
    return [_prompt_box(_shortened(prompt["text"])), note]


def _prompt_box(text: Any) -> Component:
    """Draws a prompt in a box that opens scrolled to its end, where the task is. The styles need the inner span."""
    return html.Pre(html.Span(text), className="verbatim", tabIndex=0)


def _answer(form: Composed) -> Component | None:
    tasks = form.tasks[0]
    if tasks is None or tasks.first.answer is None:
        return None
    answer = ui.visible(str(tasks.first.answer)[:LONGEST_ANSWER_SHOWN])
    return html.Small(["Its answer, which the model does not see: ", html.Code(answer)], className="verbatim")


def _shortened(text: str) -> str:
    if len(text) <= LONGEST_PROMPT_SHOWN:
        return ui.visible(text)
    half = LONGEST_PROMPT_SHOWN // 2
    return ui.visible(f"{text[:half]}\n[{len(text) - 2 * half:,} characters are not shown]\n{text[-half:]}")
