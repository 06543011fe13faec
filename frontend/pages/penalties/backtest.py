"""The card under a rule that is being written, which tries it on a run's kept rollouts."""

from typing import Any

from dash import Output, State, dcc, html
from dash.development.base_component import Component

from apps.penalties.services import backtests, registry
from apps.runs.selectors import get_run, visible_runs
from apps.trajectories.models import StoredStep
from frontend import components as ui
from frontend import forms
from frontend.callbacks import current_user, on_click
from frontend.pages.jobs.detail import watch
from runtime.errors import InputError
from runtime.spec.penalties import Grader

TITLE = "Back-test"
RUNS_OFFERED = 200
STEP_CHOICES = [1, 10, 50, 200]


def card(kind: str, run_id: int | None) -> Component:
    """Draws the choice of a run and of its steps. The run `run_id` is chosen if it has rollouts, or else the newest."""
    if issubclass(registry.schema_of("rule", kind), Grader):
        return ui.card(TITLE, note=backtests.NOT_FOR_GRADERS)
    with_rollouts = visible_runs(current_user()).filter(pk__in=StoredStep.objects.values("run")).defer("spec")
    runs = list(dict.fromkeys([*with_rollouts.filter(pk=run_id or 0), *with_rollouts.order_by("-id")[:RUNS_OFFERED]]))
    if not runs:
        return ui.card(TITLE, note="Once a run has kept some rollouts, you can try a rule on them here.")
    options: Any = [{"value": run.pk, "label": str(run)} for run in runs]
    steps = dcc.Dropdown(STEP_CHOICES, STEP_CHOICES[1], id="tried-steps", clearable=False, searchable=False)
    return ui.card(
        TITLE,
        ui.fields(
            ui.field("On the run", dcc.Dropdown(options, runs[0].pk, id="tried-run", clearable=False), wide=True),
            ui.field("Steps to look back", steps),
        ),
        html.Div(ui.button("Back-test", "try-rule")),
        note="See what the rule, as it stands above, finds in a run's kept rollouts. No run is changed.",
    )


def results() -> Component:
    """Draws the place in which a back-test's progress and findings appear."""
    return html.Div(id="tried-result")


@on_click(
    "try-rule",
    Output("tried-result", "children"),
    State("tried-run", "value"),
    State("tried-steps", "value"),
    State("registration", "data"),
    forms.SETTINGS,
)
def start(run_id: int, steps: int, about: dict[str, str], _: list[Any]) -> Component:
    """Starts a back-test of the rule that is in the form, or shows what is wrong with it."""
    user = current_user()
    try:
        config = forms.read(registry.schema_of("rule", about["kind"]), "", forms.entries()) | {"kind": about["kind"]}
        job = backtests.try_rule(user, get_run(user, run_id), config, min(steps, max(STEP_CHOICES)))
    except InputError as error:
        return ui.banner(str(error), "error")
    return html.Div([watch([job]), ui.widget("scroll-here")], key=str(job.pk))
