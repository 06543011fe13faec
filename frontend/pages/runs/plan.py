"""The prediction of a run's time and cost, which is shown beside the new-run form."""

from dash import html
from dash.development.base_component import Component

from frontend import components as ui
from runtime.loop.mixer.plan import Plan, SourcePlan

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR


def draw(plan: Plan) -> list[Component]:
    """Draws the plan's time and cost and its warnings. Its other figures and its assumptions are folded away."""
    main = ui.tiles(
        (
            "Step time",
            _duration(plan.step_seconds),
            f"{_duration(plan.sampling_seconds)} sampling, {_duration(plan.training_seconds)} training",
        ),
        ("Whole run", _duration(plan.total_seconds), f"The first step takes {_duration(plan.first_step_seconds)}"),
        *([_cost_tile(plan)] if plan.cost else []),
    )
    others = ui.tiles(
        ("Inference occupancy", f"{plan.occupancy:.0%}", "Of the engine's requests"),
        ("KV occupancy", f"{plan.kv_occupancy:.0%}", f"{plan.peak_kv_occupancy:.0%} at its peak"),
        (
            "Staleness",
            f"{plan.staleness:.1f}",
            f"{plan.max_staleness} at most; {plan.expired_share:.0%} of groups expire",
        ),
    )
    rows = [
        [value if isinstance(value, str) else f"{round(value, 1):,g}" for value in source.model_dump().values()]
        for source in plan.sources
    ]
    by_source = ui.table([str(field.title) for field in SourcePlan.model_fields.values()], rows)
    assumptions = html.Ul([html.Li(text) for text in plan.assumptions], className="muted assumptions")
    has_guesses = any(text.startswith("Guessed") for text in plan.assumptions)
    method = html.P(f"From {plan.steps} simulated steps of the real mixer. Nothing was measured.", className="muted")
    note = "The speeds are guessed" if has_guesses else ""
    return [
        main,
        *(ui.banner(warning, "warning") for warning in plan.warnings),
        ui.fold("Assumptions", method, assumptions, others, by_source, note=note, card=False),
    ]


def _cost_tile(plan: Plan) -> tuple[str, str, str]:
    decimals = 2 if plan.cost < 1000 else 0
    return "Cost", f"{plan.cost:,.{decimals}f}", plan.currency


def _duration(seconds: float) -> str:
    if seconds >= 3 * DAY:
        return _amount(seconds / DAY, "days")
    if seconds >= 2 * HOUR:
        return _amount(seconds / HOUR, "h")
    if seconds >= 2 * MINUTE:
        return _amount(seconds / MINUTE, "min")
    return _amount(seconds, "s")


def _amount(value: float, unit: str) -> str:
    decimals = 1 if value < 10 else 0
    return f"{value:,.{decimals}f} {unit}"
