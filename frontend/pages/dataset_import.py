"""Between an upload and a dataset: choose the columns, and see the tasks that they make."""

from pathlib import PurePosixPath
from typing import Any

from dash import Input, Output, State, callback, dcc, html, no_update
from dash.development.base_component import Component

from apps.accounts.models import Role
from apps.accounts.services import require
from apps.datasets import services
from apps.datasets.models import Upload
from frontend import components as ui
from frontend.callbacks import current_user, navigation, on_click
from runtime.errors import InputError
from runtime.spec.sources import DEFAULT_HELD_OUT
from runtime.tasks.mapping import guess_columns

COLUMN_INPUTS = ("prompt-columns", "answer-column", "id-column")


def layout(query: dict[str, str], upload_id: int) -> Component:
    require(current_user(), Role.OPERATOR)
    upload = Upload.objects.get(pk=upload_id)
    guess, names = guess_columns(upload.columns), upload.columns
    name = query.get("name", PurePosixPath(upload.file_name).stem)
    form = ui.fields(
        ui.field(
            "Prompt",
            dcc.Dropdown(names, guess.prompt, id="prompt-columns", multi=True, placeholder="Choose columns"),
            "Several columns are joined in the order that you pick them, one to a line.",
            wide=True,
        ),
        # A column that is found by its name can be replaced but not left out, so it cannot be cleared.
        ui.field("Answer", dcc.Dropdown(names, guess.answer, id="answer-column", clearable=not guess.answer)),
        ui.field(
            "Task id", dcc.Dropdown(names, guess.id, id="id-column", clearable=not guess.id, placeholder="Row number")
        ),
        ui.field(
            "Dataset name",
            dcc.Input(name, id="dataset-name", type="text"),
            "A name in use gets a new version.",
            wide=True,
        ),
        ui.field(
            "Held out, in percent",
            dcc.Input(f"{100 * DEFAULT_HELD_OUT:g}", id="held-out", type="text"),
            "Kept for evaluation and never trained on.",
        ),
    )
    return ui.stack(
        ui.page_header(f"Import {upload.file_name}", f"{ui.size(upload.size)}, {len(names)} columns"),
        ui.card("Columns", form),
        ui.card(
            "Preview", html.Div(ui.loading(), id="import-preview"), note="The first tasks, as they will be stored."
        ),
        html.Div([html.Div(id="import-problem"), ui.button("Import", "import", "primary")], className="form-foot"),
        dcc.Store(id="upload-id", data=upload.pk),
    )


@callback(
    Output("import-preview", "children"), *(Input(id, "value") for id in COLUMN_INPUTS), State("upload-id", "data")
)
def preview(prompt: list[str] | None, answer: str | None, task_id: str | None, upload_id: int) -> Component:
    if not prompt:
        return html.P("Choose the prompt's columns to see the tasks.", className="muted")
    try:
        tasks = services.preview(Upload.objects.get(pk=upload_id), {"prompt": prompt, "answer": answer, "id": task_id})
    except InputError as error:
        return ui.banner(str(error), "error")
    return ui.task_table(tasks)


@on_click(
    "import",
    navigation(),
    Output("import-problem", "children"),
    *(State(id, "value") for id in (*COLUMN_INPUTS, "dataset-name", "held-out")),
    State("upload-id", "data"),
)
def start_import(
    prompt: list[str] | None, answer: str | None, task_id: str | None, name: str, percent: str, upload_id: int
) -> tuple[Any, Any]:
    try:
        if not prompt:
            raise InputError("Choose at least one column for the prompt.")
        columns = {"prompt": prompt, "answer": answer, "id": task_id}
        upload = Upload.objects.get(pk=upload_id)
        dataset = services.create_dataset(current_user(), name, upload, columns, _share(percent))
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    return f"/datasets/{dataset.pk}", None


def _share(percent: str | None) -> float:
    try:
        if 0 <= (share := float((percent or "").strip(" %")) / 100) < 1:
            return share
    except ValueError:
        pass
    raise InputError(f"Held out must be a number from 0 to below 100, got '{percent}'.")
