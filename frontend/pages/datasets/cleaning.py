"""The form that starts the clean-up of a dataset."""

from typing import Any

from dash import Output, State, dcc, html, no_update
from dash.development.base_component import Component

from apps.accounts.models import Role
from apps.accounts.services import require
from apps.datasets.selectors import get_dataset, get_ready_dataset
from apps.workbench.cleaning import start_cleaning
from frontend import components as ui
from frontend import forms
from frontend.callbacks import current_user, navigation, on_click
from frontend.pages.datasets.making import PREFIX, option_field, refusal
from frontend.pages.datasets.study_form import grading_card, last_settings
from runtime.errors import InputError
from runtime.spec.fields import settings_of
from runtime.spec.sources import EnvironmentSpec
from runtime.synthesis.cleaning.options import CleaningOptions

ABOUT = "Probes each task for leaks, removes them, and probes again. The tasks that end up clean become a new version."


def layout(query: dict[str, str], dataset_id: int) -> Component:
    """Draws the form. It starts from the environment of the dataset's last audit."""
    require(current_user(), Role.OPERATOR)
    dataset = get_ready_dataset(current_user(), dataset_id)
    last = last_settings(dataset)
    settings = {setting.key: setting for setting in settings_of(CleaningOptions)}

    def fields(*keys: str) -> Component:
        return ui.fields(*(option_field(settings[key], {"judge": last.get("judge")}) for key in keys))

    return ui.stack(
        ui.page_header(f"Clean {dataset}", ABOUT),
        grading_card(last["environment"], needs_folder=dataset.files_size is None),
        ui.card("The probe", fields("rounds", "reruns", "judge", "tool_turns"), note="A judge is optional."),
        ui.card("How much", fields("at_once", "minutes", "tokens"), note="It can be resumed with a larger budget."),
        html.Div([html.Div(id="cleaning-problem"), ui.button("Clean", "clean", "primary")], className="form-foot"),
        dcc.Store(id="cleaning-of", data=dataset.pk),
    )


@on_click("clean", navigation(), Output("cleaning-problem", "children"), State("cleaning-of", "data"), forms.SETTINGS)
def start(dataset_id: int, _: list[Any]) -> tuple[Any, Any]:
    """Starts the job and goes to its page, or shows why it was refused."""
    entries = forms.entries()
    try:
        environment = forms.read_whole(EnvironmentSpec, "environment.", entries)
        options = forms.read(CleaningOptions, PREFIX, entries)
        job = start_cleaning(current_user(), get_dataset(current_user(), dataset_id), environment, options)
    except InputError as error:
        return no_update, refusal(error, CleaningOptions)
    return f"/jobs/{job.pk}", None
