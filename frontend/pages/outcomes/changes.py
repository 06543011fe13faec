"""The page that says what changed between two ranges of steps. The ranges are in the address."""

from urllib.parse import urlencode

from dash import State, dcc, html
from dash.development.base_component import Component

from apps.outcomes.explaining import ends_of_span, explain_run, ranges_behind_alert
from apps.runs.models import Run
from apps.runs.selectors import get_run, get_run_with_spec, listed_runs
from frontend import components as ui
from frontend.callbacks import current_user, navigation, on_click
from frontend.pages.outcomes import phrases, questions, rewards
from frontend.pages.runs.frame import frame
from runtime.errors import InputError

RUNS_OFFERED = 200
FIELDS = [State(f"changes-{name}", "value") for name in ("before", "after", "against")]


def layout(query: dict[str, str], run_id: int) -> Component:
    """Compares the query's `before` and `after`, or else the two ends of its `span`, or else those of the run.

    With `against`, the earlier range is of that run, and a `span` is taken whole from both. With `alert`, the ranges
    are those that raised an alert at that step.
    """
    run = get_run_with_spec(current_user(), run_id)
    other, alert = _number(query, "against"), _number(query, "alert")
    against = get_run(current_user(), other) if other else None
    before, after, span = query.get("before", ""), query.get("after", ""), query.get("span", ":")
    try:
        if alert:
            before, after = ranges_behind_alert(run, alert)
        elif not (before or after):
            before, after = (span, span) if against else ends_of_span(run, span)
        found = explain_run(run, before, after, against)
        results = [rewards.summary(found), phrases.card(found, run, against or run), *rewards.tables(found)]
    except InputError as error:
        results = [ui.banner(str(error), "warning")]
    return frame(run, "Changes", _ranges(run, before, after, against), *results, questions.card(run))


@on_click("explain", navigation(), State("run-id", "data"), *FIELDS)
def compare(run_id: int, before: str, after: str, against: int | None) -> str:
    """Goes to the address that holds the chosen ranges."""
    chosen = {"before": before, "after": after, "against": against}
    return f"/runs/{run_id}/changes?{urlencode({key: value for key, value in chosen.items() if value})}"


def _number(query: dict[str, str], key: str) -> int | None:
    text = query.get(key, "")
    return int(text) if text.isdecimal() and len(text) < 19 else None


def _ranges(run: Run, before: str, after: str, against: Run | None) -> Component:
    others = listed_runs(current_user()).filter(spec__isnull=False).exclude(pk=run.pk).order_by("-id")[:RUNS_OFFERED]
    options = {str(other.pk): str(other) for other in [*others, *filter(None, [against])]}
    chooser = dcc.Dropdown(options, str(against.pk) if against else None, id="changes-against", placeholder="This run")
    fields = ui.fields(
        ui.field("Earlier steps", dcc.Input(before, id="changes-before", type="text", placeholder="1:10")),
        ui.field("Later steps", dcc.Input(after, id="changes-after", type="text", placeholder="31:40")),
        ui.field("The earlier steps are of", chooser),
    )
    hint = html.Small("You can also drag across any chart, and then press What changed?")
    return ui.card(None, fields, html.Div([ui.button("Compare", "explain", "primary"), hint], className="actions"))
