"""The forms that evaluate a checkpoint, compare two, and regrade stored rollouts."""

from typing import Any

from dash import Input, Output, State, callback, dcc, html, no_update
from dash.development.base_component import Component
from django.db.models import Q

from apps.datasets.selectors import get_dataset, ready_datasets
from apps.runs.models import Run
from apps.runs.selectors import get_run, visible_checkpoints
from apps.workbench import services as workbench
from frontend import components as ui
from frontend import forms
from frontend.callbacks import current_user, navigation, on_click
from frontend.code_picker import NO_FOLDERS, broken_files, code_choices
from runtime.errors import InputError
from runtime.jobs.evaluation import EvaluationOptions
from runtime.spec import load_yaml

RUN = State("run-id", "data")


def forms_for(run: Run) -> list[Component]:
    """Draws the form that evaluates or compares a run's checkpoints, and the form that regrades its rollouts."""
    sources = [source["name"] for source in (run.spec or {})["sources"]]
    code = code_choices()
    rewards: Any = [{"value": choice.value, "label": choice.label} for choice in code if choice.kind == "function"]
    ready = ready_datasets(current_user())
    datasets: Any = [{"value": dataset.pk, "label": str(dataset)} for dataset in ready]
    own, all_near = _checkpoint_options(run)

    def source_field(id: str, help: str) -> Component:
        return ui.field("Source", dcc.Dropdown(sources, sources[0], id=id, clearable=False), help)

    def reward_field(label: str, id: str, placeholder: str) -> Component:
        control = dcc.Dropdown(rewards, id=id, multi=True, placeholder=placeholder)
        return ui.field(label, control, broken_files(code) if code else NO_FOLDERS, wide=True)

    changes = dcc.Textarea("", id="measure-overrides", rows=2, className="code", placeholder="harness.max_turns: 3")
    evaluate = ui.fold(
        "Evaluate or compare",
        ui.fields(
            ui.field("Checkpoint", dcc.Dropdown(own, own[0]["value"], id="measure-step", clearable=False)),
            ui.field(
                "Compare it with",
                dcc.Dropdown(all_near, id="measure-other", placeholder="Nothing"),
                "Of this run, its parent or its forks.",
            ),
            source_field("measure-source", "Whose harness and grader to start from."),
            ui.field("Dataset", dcc.Dropdown(datasets, id="measure-dataset", placeholder="The source's own")),
            *forms.inputs(EvaluationOptions, "", {}),
            reward_field("Grade with", "measure-reward", "The source's own grader"),
            ui.field("Other changes", changes, "As YAML, such as another `harness`.", wide=True),
        ),
        html.Div([ui.button("Evaluate", "measure", "primary"), html.Div(id="measure-problem")], className="actions"),
        note="On any dataset, with any harness and grader",
    )
    regrade = ui.fold(
        "Regrade stored rollouts",
        ui.fields(
            source_field("regrade-source", "Whose rollouts to grade again."),
            reward_field("New reward", "regrade-reward", "The run's own, as its file is now"),
        ),
        html.Div([ui.button("Regrade", "regrade", "primary"), html.Div(id="regrade-problem")], className="actions"),
        note="See where a new reward disagrees with the old, before you train on it",
    )
    news = dcc.Store(id="measure-news"), ui.widget("run-news", run=run.pk, store="measure-news", about="checkpoints")
    return [evaluate, regrade, *news]


def _checkpoint_options(run: Run) -> tuple[Any, Any]:
    family = Q(run=run) | Q(run__parent=run) | Q(run=run.parent_id)
    found = visible_checkpoints(current_user()).filter(family).select_related("run").order_by("-step")
    own = [{"value": f"{run.pk}@{c.step}", "label": f"Step {c.step}"} for c in found if c.run == run]
    own.append({"value": f"{run.pk}@0", "label": "Base model"})
    others = [{"value": f"{c.run_id}@{c.step}", "label": f"{c.run.name}, step {c.step}"} for c in found if c.run != run]
    return own, [*own, *others]


@callback(
    Output("measure-step", "options"),
    Output("measure-other", "options"),
    Input("measure-news", "data"),
    RUN,
    prevent_initial_call=True,
)
def offer_new_checkpoints(_: Any, run_id: int) -> tuple[Any, Any]:
    """Updates both lists of checkpoints when the run's checkpoints change."""
    return _checkpoint_options(get_run(current_user(), run_id))


@on_click(
    "measure",
    navigation(),
    Output("measure-problem", "children"),
    *(State(f"measure-{part}", "value") for part in ("step", "other", "source", "dataset", "reward", "overrides")),
    forms.SETTINGS,
)
def measure(
    chosen: str | None,
    other: str | None,
    source: str,
    dataset_id: int | None,
    rewards: list[str] | None,
    text: str,
    _: Any,
) -> tuple[Any, Any]:
    """Starts an evaluation, or a comparison if a second checkpoint is chosen, and goes to its page."""
    try:
        changes = load_yaml(text, "Other changes") or {}
        if not chosen or not isinstance(changes, dict):
            raise InputError("Choose a checkpoint, and write any other changes as lines of `setting: value`.")
        overrides = _graded_by(rewards) | {str(path): value for path, value in changes.items()}
        if dataset_id:
            dataset = get_dataset(current_user(), dataset_id)
            overrides = {"data": {"dataset": dataset.name, "version": dataset.version}} | overrides
        how: dict[str, Any] = {
            "source": source,
            "overrides": overrides,
            "options": forms.read(EvaluationOptions, "", forms.entries()),
        }
        if other is None:
            return f"/jobs/{workbench.start_evaluation(current_user(), *_parse(chosen), **how).pk}", None
        # The earlier comes first, so that a gain reads as one.
        first, second = sorted(map(_parse, (other, chosen)), key=lambda found: (found[0].pk, found[1]))
        jobs = workbench.start_comparison(current_user(), *first, *second, **how)
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    return f"/jobs/{jobs[0].pk}/vs/{jobs[1].pk}", None


@on_click(
    "regrade",
    navigation(),
    Output("regrade-problem", "children"),
    State("regrade-source", "value"),
    State("regrade-reward", "value"),
    RUN,
)
def regrade(source: str, rewards: list[str] | None, run_id: int) -> tuple[Any, Any]:
    """Starts grading a source's stored rollouts again, and goes to the job's page."""
    try:
        job = workbench.start_regrade(current_user(), get_run(current_user(), run_id), source, _graded_by(rewards))
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    return f"/jobs/{job.pk}", None


def _graded_by(rewards: list[str] | None) -> dict[str, Any]:
    return {"environment": {"reward": rewards}} if rewards else {}


def _parse(choice: str) -> tuple[Run, int]:
    run_id, step = choice.split("@")
    return get_run(current_user(), int(run_id)), int(step)
