"""The registered rules and strategies, and the form for a new one, made from its schema."""

from typing import Any
from urllib.parse import urlencode

from dash import Output, State, dcc, html, no_update
from dash.development.base_component import Component
from pydantic import BaseModel

from apps.accounts.models import Role
from apps.accounts.services import require
from apps.penalties.selectors import get_registration, visible_registrations
from apps.penalties.services import registry
from apps.trajectories.flags import literal_pattern
from frontend import components as ui
from frontend import forms
from frontend.callbacks import can_operate, current_user, navigation, on_click
from frontend.pages.penalties import backtest
from runtime import plugins
from runtime.errors import InputError
from runtime.spec.penalties import STRATEGIES

INTRODUCTIONS = {
    "rule": ("Rules", "A rule finds a habit in a rollout."),
    "strategy": ("Strategies", "A strategy says what a hit does to training."),
}


def layout(query: dict[str, str]) -> Component:
    """Draws the lists of registered rules and strategies."""
    subtitle = "A run's penalty takes a copy of a rule and a strategy, so a new version changes no run."
    actions = [
        ui.link_button("New strategy", "/rules/new?type=strategy"),
        ui.link_button("New rule", "/rules/new", "primary"),
    ]
    return ui.stack(ui.page_header("Rules", subtitle, actions if can_operate() else []), *map(_listing, INTRODUCTIONS))


def new_layout(query: dict[str, str]) -> Component:
    """Draws the form that registers a rule or a strategy. A rule can be back-tested first.

    In the query, `type` and `kind` choose the form, `from` names a registration to start from, `text` and `part` fill
    in a pattern, and `run` names the run to go back to, with any `rule` or `strategy` that was registered just before.
    """
    require(current_user(), Role.OPERATOR)
    earlier = get_registration(current_user(), int(query["from"])) if query.get("from", "").isdecimal() else None
    type_ = earlier.type if earlier else "strategy" if query.get("type") == "strategy" else "rule"
    key = registry.KIND_KEYS[type_]
    kinds = list(plugins.RULES.paths if type_ == "rule" else STRATEGIES)
    values = earlier.config if earlier else {key: query.get("kind", "regex" if type_ == "rule" else "signed")}
    if "text" in query:
        values |= {"pattern": literal_pattern(query["text"]), "parts": [query.get("part", "assistant")]}
    schema = registry.schema_of(type_, values[key])
    kept = {name: query[name] for name in ("run", *INTRODUCTIONS) if name in query and query.get("run", "").isdecimal()}

    def switch(label: str, current: bool, **changes: str) -> Component:
        return dcc.Link(label, href=f"/rules/new?{urlencode(kept | changes)}", className="current" if current else "")

    types = html.Nav([switch(other, other == type_, type=other) for other in INTRODUCTIONS], className="segments")
    name = dcc.Input(earlier.name if earlier else "", id="registration-name", type="text")
    return ui.stack(
        ui.page_header(f"New {type_}", INTRODUCTIONS[type_][1], [types]),
        html.Nav([switch(kind, kind == values[key], type=type_, kind=kind) for kind in kinds], className="segments"),
        ui.card(
            values[key],
            html.P(ui.with_code(" ".join((schema.__doc__ or "").split()))),
            ui.fields(
                ui.field("Name", name, "A name in use gets a new version."),
                *forms.inputs(schema, "", values, skip=(key,)),
            ),
        ),
        backtest.card(values[key], int(kept["run"]) if "run" in kept else None) if type_ == "rule" else None,
        backtest.results(),
        html.Div(
            [html.Div(id="registration-problem"), ui.button("Register", "register", "primary")], className="form-foot"
        ),
        dcc.Store(id="registration", data={"type": type_, "kind": values[key], **kept}),
    )


@on_click(
    "register",
    navigation(),
    Output("registration-problem", "children"),
    State("registration-name", "value"),
    State("registration", "data"),
    forms.SETTINGS,
)
def register(name: str, about: dict[str, str], _: list[Any]) -> tuple[Any, Any]:
    """Registers the rule or strategy, and goes back to the run that the user came from, or else to the list."""
    type_ = about["type"]
    try:
        config = forms.read(registry.schema_of(type_, about["kind"]), "", forms.entries())
        registration = registry.register(
            current_user(), type_, name.strip(), config | {registry.KIND_KEYS[type_]: about["kind"]}
        )
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    if "run" not in about:
        return "/rules", None
    chosen = {name: about[name] for name in INTRODUCTIONS if name in about} | {type_: registration.name}
    return f"/runs/{int(about['run'])}/penalties?{urlencode(chosen)}", None


def summarise(config: BaseModel) -> Component:
    """Draws a rule's kind or a strategy's action, with the settings that are not at their defaults."""
    values = config.model_dump(mode="json", exclude_defaults=True)
    kind = values.pop("kind", None) or values.pop("action")
    details = ", ".join(
        f"{key} {', '.join(v) if isinstance(v, list) and all(isinstance(i, str) for i in v) else v}"
        for key, v in values.items()
    )
    return html.Div([html.Code(kind), html.Small(html.P(details, className="verbatim"))])


def _listing(type_: str) -> Component:
    title, note = INTRODUCTIONS[type_]
    edit = "Back-test or change" if type_ == "rule" else "New version"
    rows = [
        [
            html.B(registration.name),
            registration.version,
            summarise(
                registry.schema_of(type_, registration.config[registry.KIND_KEYS[type_]]).model_validate(
                    registration.config
                )
            ),
            registration.author.username,
            ui.ago(registration.created),
            ui.link_button(edit, f"/rules/new?from={registration.pk}", "small") if can_operate() else None,
        ]
        for registration in visible_registrations(current_user())
        .filter(type=type_)
        .select_related("author")
        .order_by("name", "-version")
    ]
    nothing = html.P(
        "None registered. A run can also use the built-in ones with their default settings.", className="muted"
    )
    return ui.card(
        title, ui.table(["Name", "Version", "Settings", "By", "When", ""], rows) if rows else nothing, note=note
    )
