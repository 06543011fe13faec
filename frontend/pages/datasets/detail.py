"""The page of one version of a dataset: its origin, its first tasks, and the runs and jobs that used it."""

from typing import Any
from urllib.parse import urlencode

from dash import Input, Output, State, callback, dcc, html, no_update
from dash.development.base_component import Component

from apps.datasets import services
from apps.datasets.models import Dataset
from apps.datasets.selectors import get_dataset
from apps.jobs.selectors import visible_jobs
from apps.workbench.studies import studies_of
from frontend import components as ui
from frontend.callbacks import can_operate, current_user
from frontend.media import addresses_under
from frontend.pages.datasets import provenance
from frontend.pages.jobs.detail import job_title
from frontend.tidying import tidying_controls
from runtime.spec import dump_yaml
from runtime.spec.recommended import kind_of

TASKS_SHOWN = 8
STUDIES_SHOWN = 10


def layout(query: dict[str, str], dataset_id: int) -> Component:
    """Draws a dataset, and polls while it is being imported."""
    dataset = get_dataset(current_user(), dataset_id)
    poll = dcc.Interval(id="dataset-poll", interval=1000)
    return ui.stack(
        html.Div(_body(dataset), id="dataset-body"),
        dcc.Store(id="dataset-id", data=dataset.pk),
        html.Div(poll if dataset.status == Dataset.Status.IMPORTING else None, id="dataset-poller"),
    )


@callback(
    Output("dataset-body", "children"),
    Output("dataset-poller", "children"),
    Input("dataset-poll", "n_intervals"),
    State("dataset-id", "data"),
    # One request at a time, or a slow reply would always be overtaken by the next tick.
    running=[(Output("dataset-poll", "disabled"), True, False)],
    prevent_initial_call=True,
)
def wait_for_import(_: int, dataset_id: int) -> tuple[Any, Any]:
    """Redraws the dataset and stops polling once its import has ended."""
    dataset = get_dataset(current_user(), dataset_id)
    return (no_update, no_update) if dataset.status == Dataset.Status.IMPORTING else (_body(dataset), [])


def _body(dataset: Dataset) -> Component:
    title = [html.Span(str(dataset)), ui.badge(dataset.status)]
    header = ui.page_header(title, _origin(dataset), [tidying_controls(dataset), *_actions(dataset)])
    if dataset.status == Dataset.Status.IMPORTING:
        return ui.stack(header, ui.card(None, ui.loading("Reading and checking every row")))
    if dataset.status == Dataset.Status.FAILED:
        return ui.stack(header, ui.banner(f"{dataset.error} Nothing was imported.", "error"))
    runs = {
        use.run_id: use.run.name
        for use in dataset.uses.filter(run__binned=None).select_related("run").order_by("-run_id")
    }
    links = [dcc.Link(name, href=f"/runs/{run_id}") for run_id, name in runs.items()]
    facts = {
        "Training tasks": f"{dataset.train_tasks:,}",
        "Held out": f"{dataset.held_out_tasks:,}",
        "Prompt": html.Code(" + ".join(dataset.columns["prompt"])),
        "Answer": html.Code(dataset.columns["answer"] or "none"),
        **_made_for(dataset),
        "Used by": html.Span(links, className="actions") if links else "no run yet",
    }
    splits = {"First training tasks": "train", "First held-out tasks": "held_out"}
    tasks = {title: services.first_tasks(dataset, split, TASKS_SHOWN) for title, split in splits.items()}
    names = [name for some in tasks.values() for task in some for name in task.media]
    addresses = addresses_under(f"datasets/{dataset.pk}", names)
    return ui.stack(
        header,
        *map(ui.banner, dataset.remarks),
        ui.card(None, ui.facts(facts), _recommended(dataset), _downloads(dataset)),
        _studies(dataset),
        *(ui.card(title, provenance.task_table(some, addresses)) for title, some in tasks.items() if some),
    )


def _origin(dataset: Dataset) -> list[Any]:
    when = ui.ago(dataset.created)
    if dataset.upload and not dataset.parent:
        return ["From ", html.Code(dataset.upload.file_name), f" · imported by {dataset.owner} ", when]
    has_job = visible_jobs(current_user()).filter(pk=dataset.job or 0).exists()
    note = dcc.Link(dataset.note, href=f"/jobs/{dataset.job}") if has_job else dataset.note
    made = [note, f" · by {dataset.owner} ", when]
    if parent := dataset.parent:
        link = "a deleted version" if parent.binned else dcc.Link(str(parent), href=f"/datasets/{parent.pk}")
        return ["From ", link, " · ", *made]
    return made


def _made_for(dataset: Dataset) -> dict[str, Any]:
    kind = kind_of(dataset.recommended)
    files = {} if dataset.files_size is None else {"Files": ui.size(dataset.files_size)}
    return files | ({"Environment": html.Code(kind)} if kind else {})


def _recommended(dataset: Dataset) -> Component | None:
    if not dataset.recommended:
        return None
    settings = html.Pre(dump_yaml(dataset.recommended), className="verbatim")
    note = "A run, an audit or an evaluation of it gets these, where it gives none of its own"
    return ui.fold("Recommended settings", settings, note=note, card=False)


def _downloads(dataset: Dataset) -> Component | None:
    """Offers the parts of a version that a job made, since the user has no file of it."""
    if (dataset.upload and not dataset.job) or not can_operate():
        return None
    routes = {"Training tasks": "download/?split=train", "Held-out tasks": "download/?split=held_out"}
    routes |= {} if dataset.files_size is None else {"Files": "files/"}
    links = [ui.download_button(name, f"/api/v1/datasets/{dataset.pk}/{to}", "small") for name, to in routes.items()]
    return html.Div([html.Span("Download", className="muted"), *links], className="actions")


def _studies(dataset: Dataset) -> Component | None:
    rows = [
        [dcc.Link(job_title(job), href=f"/jobs/{job.pk}"), ui.badge(job.status), ui.ago(job.created)]
        for job in studies_of(current_user(), dataset).defer("result")[:STUDIES_SHOWN]
    ]
    return ui.card("Audits, clean-ups and rubric jobs", ui.table(["Job", "Status", "Started"], rows)) if rows else None


def _actions(dataset: Dataset) -> list[Component]:
    rubrics = ui.link_button("Rubrics", f"/datasets/{dataset.pk}/rubrics")
    if not can_operate():
        return [rubrics] if dataset.status == Dataset.Status.READY else []
    href = f"/datasets/import/{dataset.upload_id}?{urlencode({'name': dataset.name, **dataset.reading})}"
    again = [ui.link_button("Import with other columns", href)] if dataset.upload and dataset.upload.columns else []
    if dataset.status == Dataset.Status.FAILED:
        return again
    if dataset.status == Dataset.Status.READY:
        audit = ui.link_button("Audit", f"/datasets/{dataset.pk}/audit")
        clean = ui.link_button("Clean", f"/datasets/{dataset.pk}/clean")
        train = ui.link_button("Train on it", f"/runs/new?dataset={dataset.pk}", "primary")
        return [*again, audit, clean, rubrics, train]
    return []
