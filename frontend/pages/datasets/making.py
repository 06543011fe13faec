"""The form that starts a job which makes tasks. It is drawn from the options of the job's kind."""

from collections.abc import Mapping
from typing import Any

from dash import Output, State, dcc, html, no_update, stringify_id
from dash.development.base_component import Component
from django.conf import settings
from django.http import Http404

from apps.accounts.models import Role
from apps.accounts.services import require
from apps.infrastructure.services import endpoints
from apps.jobs.selectors import get_job
from apps.workbench import synthesis
from frontend import components as ui
from frontend import forms
from frontend.callbacks import current_user, navigation, on_click
from runtime.errors import InputError
from runtime.jobs.kinds import load_kind
from runtime.spec.fields import Setting, settings_of
from runtime.synthesis.options import SynthesisOptions

PREFIX = "options."
# The settings that name a registered model. The first is the one that does the work.
JUDGES = ("judge", "grader", "second_judge")


def layout(query: dict[str, str], kind: str) -> Component:
    """Draws the form of one kind of job. With `like`, a job's id, it starts from that job's settings."""
    require(current_user(), Role.OPERATOR)
    if kind not in synthesis.makers():
        raise Http404
    like = get_job(current_user(), int(query["like"][:18]), kind).input if query.get("like", "").isdecimal() else {}
    options = load_kind(kind).options
    own = [one for one in settings_of(options) if one.key not in SynthesisOptions.model_fields]
    shared = [one for one in settings_of(options) if one.key in SynthesisOptions.model_fields and one.key != "kind"]

    def fields(some: list[Setting]) -> list[Component]:
        return [option_field(setting, like.get("options", {})) for setting in some]

    name = dcc.Input(like.get("name", ""), id="made-name", type="text")
    main = [one for one in own if one.required or one.key == JUDGES[0]]
    more = ui.fold("More settings", ui.fields(*fields([one for one in own if one not in main])), card=False)
    return ui.stack(
        ui.page_header(synthesis.makers()[kind], "Each candidate is checked, and those that pass become a dataset."),
        ui.card(
            "What to make",
            ui.fields(ui.field("Dataset name", name, "A name in use gets a new version."), *fields(main)),
            _readable_folders() if "path" in options.model_fields else None,
            more,
        ),
        ui.card("How much", ui.fields(*fields(shared)), note="It can be resumed later, with a larger count or budget."),
        html.Div([html.Div(id="making-problem"), ui.button("Make tasks", "make", "primary")], className="form-foot"),
        dcc.Store(id="making-kind", data=kind),
    )


def option_field(setting: Setting, values: Mapping[str, Any]) -> Component:
    """Draws one of a job's options. One that names a registered model is a list of those."""
    value = values.get(setting.key, setting.default)
    if setting.key not in JUDGES:
        return forms.input_for(PREFIX + setting.key, setting, value)
    id = {"setting": PREFIX + setting.key}
    judges = sorted(endpoints())
    help = setting.help if judges else f"{setting.help} An admin has registered none."
    return ui.field(
        setting.title, dcc.Dropdown(judges, value, id=id, placeholder="None"), help, labels=stringify_id(id)
    )


def refusal(error: InputError, options: type[SynthesisOptions]) -> Component:
    """Draws why a job was refused. It names each option as its field is labelled."""
    titles = {setting.key: setting.title for setting in settings_of(options)}
    if not error.by_setting or not error.by_setting.keys() <= titles.keys():
        return ui.banner(str(error), "error")
    return ui.banner("\n".join(f"{titles[key]}: {text}" for key, text in error.by_setting.items()), "error")


def _readable_folders() -> Component:
    if not settings.FILE_ROOTS:
        text = "This server may read no folder yet. Have an admin name one in `ROLLHOUSE_FILE_ROOTS`."
        return ui.banner(ui.with_code(text), "warning")
    roots = ", ".join(f"`{root}`" for root in settings.FILE_ROOTS)
    return html.P(
        ui.with_code(f"Paths are those of the server, which may read what lies under {roots}."), className="muted"
    )


@on_click(
    "make",
    navigation(),
    Output("making-problem", "children"),
    State("making-kind", "data"),
    State("made-name", "value"),
    forms.SETTINGS,
)
def start(kind: str, name: str, _: list[Any]) -> tuple[Any, Any]:
    """Starts the job and goes to its page, or shows why it was refused."""
    require(current_user(), Role.OPERATOR)
    if kind not in synthesis.makers():
        raise Http404
    try:
        options = forms.read(load_kind(kind).options, PREFIX, forms.entries())
        job = synthesis.start_synthesis(current_user(), kind, name, options)
    except InputError as error:
        return no_update, refusal(error, load_kind(kind).options)
    return f"/jobs/{job.pk}", None
