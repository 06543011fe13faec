"""The list of datasets."""

from dash import dcc, html
from dash.development.base_component import Component
from django.conf import settings

from apps.datasets.selectors import visible_datasets
from apps.workbench.synthesis import makers
from frontend import components as ui
from frontend.callbacks import can_operate, current_user
from frontend.tidying import archive_switch
from runtime.tasks.readers import ENDINGS


def layout(query: dict[str, str]) -> Component:
    """Draws every version of every dataset, the newest first, and for an operator the box that uploads a file."""
    switch, chosen = archive_switch("/datasets", query)
    rows = [
        [
            dcc.Link(dataset.name, href=f"/datasets/{dataset.pk}", className="row-link"),
            dataset.version,
            ui.badge(dataset.status),
            f"{dataset.train_tasks:,}",
            f"{dataset.held_out_tasks:,}",
            dataset.note or html.Code(str(dataset.upload)),
            ui.ago(dataset.created),
        ]
        for dataset in visible_datasets(current_user()).filter(chosen).select_related("upload").order_by("-id")
    ]
    header = ["Dataset", "Version", "Status", "Training tasks", "Held out", "Origin", "Made"]
    nothing = ui.empty("No datasets yet", "Upload a file with a prompt and its answer in each row, or have tasks made.")
    if query.get("archived") == "true":
        nothing = ui.empty("Nothing is archived", "A dataset's own page archives it.")
    buttons = [ui.link_button(label, f"/datasets/make/{kind}") for kind, label in makers().items() if can_operate()]
    return ui.stack(
        ui.page_header(
            "Datasets", "A version never changes. Importing under the same name makes the next one.", [switch, *buttons]
        ),
        ui.widget("upload", accept=",".join(ENDINGS), largest=settings.LARGEST_UPLOAD_BYTES) if can_operate() else None,
        ui.card(None, ui.table(header, rows) if rows else nothing),
    )
