"""The form that starts an audit of a dataset, or the writing of its rubrics."""

from typing import Any

from dash import Output, State, dcc, html, no_update, stringify_id
from dash.development.base_component import Component

from apps.datasets.models import Dataset
from apps.datasets.selectors import get_dataset, get_ready_dataset
from apps.harnesses.library import list_harnesses
from apps.infrastructure.services import endpoints
from apps.workbench import studies
from apps.workbench.suggesting.grading import HARNESS_BY_KIND, kind_for_columns
from frontend import components as ui
from frontend import forms
from frontend.callbacks import current_user, navigation, on_click
from frontend.code_picker import code_choices
from frontend.pages.harnesses.trial import LIMITS
from runtime.errors import InputError
from runtime.spec.base import validate
from runtime.spec.fields import settings_of
from runtime.spec.sampling import SamplingSpec
from runtime.spec.sources import EnvironmentSpec

WORDS = {
    "audit": ("Audit", "Start the audit", "Looks for leaked answers, flaky or weak tests, and wrong verdicts."),
    "rubrics": ("Write rubrics for", "Write rubrics", "A judge studies rollouts of the tasks that nearly always pass."),
}


def audit_layout(query: dict[str, str], dataset_id: int) -> Component:
    """Draws the form that starts an audit of a dataset."""
    return _form("audit", get_ready_dataset(current_user(), dataset_id))


def rubrics_layout(query: dict[str, str], dataset_id: int) -> Component:
    """Draws the form that has a judge write a dataset's rubrics."""
    return _form("rubrics", get_ready_dataset(current_user(), dataset_id))


def _form(kind: str, dataset: Dataset) -> Component:
    last = last_settings(dataset)
    title, action, about = WORDS[kind]
    is_audit = kind == "audit"
    harnesses = [harness.reference for harness in list_harnesses()]
    judges = sorted(endpoints())
    harness = next((name for name in harnesses if last.get("harness") in (name, name.partition("@")[0])), None)
    controls = {
        "Model": (
            dcc.Input(last.get("model") or "", id={"setting": "model"}, type="text", placeholder="none" * is_audit),
            "On the Hub, or a folder." + " With none, there are no rollouts." * is_audit,
        ),
        "Harness": (dcc.Dropdown(harnesses, harness, id={"setting": "harness"}, placeholder="No tools"), ""),
        "Judge": (
            dcc.Dropdown(judges, last.get("judge"), id={"setting": "options.judge"}, placeholder="None"),
            "It hunts for leaks, and reviews the rollouts." * is_audit if judges else "An admin has registered none.",
        ),
    }
    chosen = [ui.field(name, one, help, labels=stringify_id(one.id)) for name, (one, help) in controls.items()]  # type: ignore[attr-defined]
    limits = [forms.input_for(f"limit.{s.key}", s, LIMITS[s.key]) for s in settings_of(SamplingSpec) if s.key in LIMITS]
    return ui.stack(
        ui.page_header(f"{title} {dataset}", about),
        grading_card(last["environment"], needs_folder=dataset.files_size is None),
        ui.card("Model and judge", ui.fields(*chosen, *limits), note="Both are optional." if is_audit else None),
        ui.card("How much", ui.fields(*forms.inputs(studies.OPTIONS[kind], "options.", {}, skip=("judge",)))),
        html.Div([html.Div(id="study-problem"), ui.button(action, "start-study", "primary")], className="form-foot"),
        dcc.Store(id="study-of", data={"kind": kind, "dataset": dataset.pk}),
    )


def last_settings(dataset: Dataset) -> dict[str, Any]:
    """Returns the `environment` with which a form starts, and the model, harness and judge of the last study."""
    earlier = studies.studies_of(current_user(), dataset).first()
    # An earlier study may be of a version that was made from another repository, for another environment.
    return _first_guess(dataset) | (earlier.input if earlier else {}) | _recommended(dataset)


def grading_card(values: dict[str, Any], needs_folder: bool) -> Component:
    """Draws the settings of an environment."""
    main = ("kind", "folder")
    code = code_choices()
    rest = tuple(key for key in EnvironmentSpec.model_fields if key not in main)
    more = ui.fold(
        "More settings",
        ui.fields(*forms.inputs(EnvironmentSpec, "environment.", values, skip=main, code=code)),
        *forms.inner_folds(EnvironmentSpec, "environment.", values, code),
        card=False,
    )
    skip = rest if needs_folder else (*rest, "folder")
    first = ui.fields(*forms.inputs(EnvironmentSpec, "environment.", values, skip=skip, code=code))
    return ui.card("Grading", first, more, note="As in the run that will train on it.")


def _recommended(dataset: Dataset) -> dict[str, Any]:
    return {key: dataset.recommended[key] for key in ("environment", "harness") if key in dataset.recommended}


def _first_guess(dataset: Dataset) -> dict[str, Any]:
    kind = kind_for_columns(dataset.upload.columns if dataset.upload else [])
    return {"environment": {"kind": kind}, "harness": HARNESS_BY_KIND.get(kind)} if kind else {"environment": {}}


@on_click("start-study", navigation(), Output("study-problem", "children"), State("study-of", "data"), forms.SETTINGS)
def start(of: dict[str, Any], _: list[Any]) -> tuple[Any, Any]:
    """Starts the audit or the rubric job and goes to its page, or shows why it was refused."""
    entries = forms.entries()
    try:
        limits = validate(SamplingSpec, forms.read(SamplingSpec, "limit.", entries))
        overrides = {f"sampling.{key}": getattr(limits, key) for key in LIMITS}
        job = studies.start_study(
            current_user(),
            of["kind"],
            get_dataset(current_user(), of["dataset"]),
            forms.read_whole(EnvironmentSpec, "environment.", entries),
            (entries["model"] or "").strip() or None,
            entries["harness"],
            overrides | {"inference.cache_tokens": 4 * limits.max_context},
            forms.read(studies.OPTIONS[of["kind"]], "options.", entries),
        )
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    return f"/jobs/{job.pk}", None
