"""The pages of the registered judges, where an admin adds, edits, tests and removes them."""

import json
from typing import Any

from dash import ALL, Output, State, ctx, dcc, html, no_update, stringify_id
from dash.development.base_component import Component

from apps.accounts.models import Role
from apps.accounts.services import require
from apps.infrastructure import services
from apps.infrastructure.models import SETTINGS, Judge
from apps.infrastructure.selectors import get_judge, visible_judges
from frontend import components as ui
from frontend.callbacks import clicked, current_user, navigation, on_click
from frontend.edits import Edit, Values, as_text
from runtime.errors import InputError
from runtime.judges.conversation import ASSUMED_CONTEXT_TOKENS

LABELS = {
    "base_url": ("Address", "Up to and including `/v1`."),
    "model": ("Model", "As the endpoint names it."),
    "concurrency": ("Calls at once", "From each process that asks it."),
    "retries": ("Retries", "After a lost connection, or a 5xx status. A rate limit is waited out."),
    "input_price": ("Input price", "For a million tokens."),
    "output_price": ("Output price", "For a million tokens."),
    "temperature": ("Temperature", "If empty, none is sent. Many reasoning models refuse one."),
    "context_tokens": ("Context size", f"In tokens. If empty, {ASSUMED_CONTEXT_TOKENS:,} is assumed."),
}
SWITCHES = {
    "structured": ("Structured answers", "It takes `response_format` with a JSON schema."),
    "sees_images": ("Sees images", "It is shown the images of the rollouts that it reads."),
    "hears_audio": ("Hears audio", "It is played their audio, as `input_audio`."),
}
EDIT = Edit("judge-seen", {key: label for key, (label, _) in (LABELS | SWITCHES).items()})
BODY_EXAMPLE = '{"reasoning_effort": "low"}'
HEADERS_EXAMPLE = '{"X-Team": "..."}'
LIVE_RUNS = "A live run keeps the judges that it started with, until it is paused and resumed."


def layout(query: dict[str, str]) -> Component:
    """Draws the list of judges."""
    new = [ui.link_button("New judge", "/judges/new", "primary")] if _is_admin() else []
    subtitle = "OpenAI-compatible endpoints that rewards, rules, graders and audits may ask. An admin registers them."
    return ui.stack(
        ui.page_header("Judges", subtitle, new), html.Div(_listing(), id="judges"), ui.outcome("judge-test")
    )


def form_layout(query: dict[str, str], judge_id: int | None = None) -> Component:
    """Draws the form that edits a judge, or with no id the form that registers one. It shows no secret."""
    require(current_user(), Role.ADMIN)
    judge = Judge() if judge_id is None else get_judge(current_user(), judge_id)
    shown = _shown(judge)

    def field(key: str, label: str, help: str, **options: Any) -> Component:
        id = {"judge-field": key}
        options.setdefault("type", "text")
        return ui.field(label, dcc.Input(shown[key], id=id, **options), help, labels=stringify_id(id))

    key_help = "One is stored. Leave this empty to keep it." if judge.api_key else "If it needs one. It is never shown."
    headers_help = f"As JSON, such as `{HEADERS_EXAMPLE}`. Their values are never shown."
    if judge.extra_headers:
        headers_help = (
            f"Stored: {', '.join(judge.header_names)}. Leave this empty to keep them, or enter `{{}}` for none."
        )
    secret = {"type": "password", "autoComplete": "new-password"}
    fields = ui.fields(
        field("name", "Name", "What a spec calls it.", disabled=judge_id is not None),
        *(field(key, *LABELS[key]) for key in ("base_url", "model")),
        field("api_key", "API key", key_help, **secret),
        *(field(key, *LABELS[key]) for key in SETTINGS if key in LABELS),
        field("extra_body", "Extra request fields", f"As JSON, such as `{BODY_EXAMPLE}`."),
        field("extra_headers", "Extra headers", headers_help, **secret),
        *(
            ui.field(label, ui.switch({"judge-field": key}, shown[key]), help)
            for key, (label, help) in SWITCHES.items()
        ),
    )
    save = [
        html.Div(id="judge-problem"),
        ui.link_button("Cancel", "/judges"),
        ui.button("Save", "save-judge", "primary"),
    ]
    return ui.stack(
        ui.page_header(judge.name or "New judge", LIVE_RUNS),
        ui.card(None, fields),
        html.Div(save, className="form-foot"),
        dcc.Store(id="judge-id", data=judge_id),
        EDIT.store(shown),
    )


@on_click(
    "save-judge",
    navigation(),
    Output("judge-problem", "children"),
    State("judge-id", "data"),
    EDIT.seen,
    State({"judge-field": ALL}, "value"),
)
def save(judge_id: int | None, seen: Values, _: list[Any]) -> tuple[Any, Any]:
    """Registers the judge or saves what was changed of it, and goes back to the list."""
    given = {entry["id"]["judge-field"]: entry.get("value") or "" for entry in ctx.states_list[-1]}
    typed = {key: bool(value) if key in SWITCHES else value.strip() for key, value in given.items()}
    user = current_user()
    try:
        if judge_id is not None:
            with EDIT.saving(seen, typed, lambda: _shown(get_judge(user, judge_id))) as changes:
                services.edit_judge(user, get_judge(user, judge_id), **_settings_from(changes))
        elif visible_judges(user).filter(name=typed["name"]).exists():
            raise InputError(f"There is already a judge named '{typed['name']}'. Edit it, or choose another name.")
        else:
            services.register_judge(user, **_settings_from(typed))
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    return "/judges", None


@on_click({"test-judge": ALL}, Output("judge-test", "children"))
def test() -> Component:
    """Asks the clicked judge a trial question, and says how it answered."""
    judge = get_judge(current_user(), clicked()["test-judge"])
    result = services.try_judge(current_user(), judge)
    if result.error:
        return ui.banner(f"{judge} failed the test after {result.seconds:.2f} s: {result.error}", "error")
    cost = f"{result.input_tokens:,} tokens in and {result.output_tokens:,} out"
    corrected = " Its first answer did not fit, and was sent back." if result.was_corrected else ""
    return ui.banner(f"{judge} gave a usable answer in {result.seconds:.2f} s, with {cost}.{corrected}", "success")


@on_click({"remove-judge": ALL}, Output("judges", "children"))
def remove() -> Component:
    """Removes the clicked judge, and redraws the list."""
    services.remove_judge(current_user(), get_judge(current_user(), clicked()["remove-judge"]))
    return _listing()


def _shown(judge: Judge) -> Values:
    """Returns what the form's fields hold for a judge. Those of its secrets are empty."""
    texts = {key: as_text(getattr(judge, key)) for key in ("name", *LABELS)}
    extra_body = json.dumps(judge.extra_body, ensure_ascii=False) if judge.extra_body else ""
    switches = {key: getattr(judge, key) for key in SWITCHES}
    return texts | switches | {"extra_body": extra_body, "api_key": "", "extra_headers": ""}


def _settings_from(typed: Values) -> dict[str, Any]:
    """Turns what some of the form's fields hold into a judge's settings."""
    settings = dict(typed)
    for key in typed.keys() & {"temperature", "context_tokens"}:
        settings[key] = typed[key] or None
    if "extra_body" in typed:
        settings["extra_body"] = _read_json(typed["extra_body"], "extra request fields", BODY_EXAMPLE)
    if "extra_headers" in typed:
        settings["extra_headers"] = _read_json(typed["extra_headers"], "extra headers", HEADERS_EXAMPLE)
    return settings


def _read_json(text: str, meaning: str, example: str) -> Any:
    try:
        return json.loads(text or "{}")
    except (ValueError, RecursionError):
        raise InputError(f"The {meaning} must be JSON, such as {example}.") from None


def _is_admin() -> bool:
    return current_user().has_role(Role.ADMIN)


def _listing() -> Component:
    rows = [
        [
            html.B(judge.name),
            [html.Code(judge.model), html.P(judge.base_url, className="code wrap muted")],
            ui.banner(judge.problem, "error") if judge.problem else "stored" if judge.api_key else "none",
            f"{judge.context_tokens:,}" if judge.context_tokens else html.Span("not set", className="muted"),
            judge.concurrency,
            f"{judge.input_price:g} / {judge.output_price:g}",
            _actions(judge) if _is_admin() else None,
        ]
        for judge in visible_judges(current_user())
    ]
    if not rows:
        return ui.card(None, ui.empty("No judges", "The guard, the audit's patterns and patch_ranker need none."))
    return ui.card(None, ui.table(["Name", "Model", "Key", "Context", "Calls at once", "Price in / out", ""], rows))


def _actions(judge: Judge) -> Component:
    question = f"Remove {judge}? A run that names it cannot start or resume until it is registered again."
    waiting = ui.data(busy="judge-test", note=f"Asking {judge}…")
    buttons = [
        ui.button("Test", {"test-judge": judge.pk}, "small", **waiting),
        ui.link_button("Edit", f"/judges/{judge.pk}", "small"),
        ui.button("Remove", {"remove-judge": judge.pk}, "small danger", **ui.data(confirm=question)),
    ]
    return html.Div(buttons, className="actions")
