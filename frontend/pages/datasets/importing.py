"""The page that turns an upload into a dataset. The user chooses the columns, and sees the tasks that they make."""

from typing import Any

from dash import Input, Output, State, callback, dcc, html, no_update
from dash.development.base_component import Component

from apps.accounts.models import Role
from apps.accounts.services import require
from apps.datasets import services
from apps.datasets.models import Upload
from apps.datasets.selectors import get_upload
from frontend import components as ui
from frontend.callbacks import current_user, navigation, on_click
from frontend.media import inline_address
from runtime.errors import InputError
from runtime.media.item import Media
from runtime.spec.sources import DEFAULT_HELD_OUT, Columns, Reading
from runtime.tasks.documents import text_columns
from runtime.tasks.names import guess_columns
from runtime.tasks.readers import stem_of

COLUMN_INPUTS = ("prompt-columns", "answer-column", "id-column", "media-columns")
# Among the choices of media columns. No column has this name, since a name cannot hold that character.
ONLY_TEXT = "\0"
READING_INPUTS = tuple(f"reading-{key}" for key in Reading.model_fields)


def layout(query: dict[str, str], upload_id: int) -> Component:
    """Draws the form that imports an upload. The query may give the dataset's `name`, and how to read the file."""
    require(current_user(), Role.OPERATOR)
    upload = get_upload(current_user(), upload_id)
    reading = {key: query[key] for key in Reading.model_fields if query.get(key)}
    reading_fields = [
        ui.field(
            key.capitalize(),
            dcc.Input(reading.get(key, ""), id=f"reading-{key}", type="text", debounce=True),
            field.description or "",
        )
        for key, field in Reading.model_fields.items()
    ]
    naming = ui.fields(
        ui.field(
            "Dataset name",
            dcc.Input(query.get("name", stem_of(upload.file_name)), id="dataset-name", type="text"),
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
        ui.page_header(f"Import {upload.file_name}", ui.size(upload.size)),
        ui.card("Columns", html.Div(_column_fields(upload, reading), id="column-fields", className="stack"), naming),
        ui.fold(
            "Reading the file",
            ui.fields(*reading_fields),
            note="Split, sheet, encoding, decimal mark, or plain documents",
            is_open=bool(reading) or not upload.columns,
        ),
        ui.card(
            "Preview", html.Div(ui.loading(), id="import-preview"), note="The first tasks, as they will be stored."
        ),
        html.Div([html.Div(id="import-problem"), ui.button("Import", "import", "primary")], className="form-foot"),
        dcc.Store(id="upload-id", data=upload.pk),
    )


@callback(
    Output("column-fields", "children"),
    State("upload-id", "data"),
    *(Input(id, "value") for id in READING_INPUTS),
    prevent_initial_call=True,
)
def read_again(upload_id: int, *choices: str | None) -> list[Component]:
    """Redraws the choice of columns when the way of reading changes, since another sheet or split has others."""
    require(current_user(), Role.OPERATOR)
    return _column_fields(get_upload(current_user(), upload_id), _reading(choices))


@callback(
    Output("import-preview", "children"),
    *(Input(id, "value") for id in COLUMN_INPUTS),
    State("upload-id", "data"),
    *(State(id, "value") for id in READING_INPUTS),
)
def preview(
    prompt: list[str] | None,
    answer: str | None,
    task_id: str | None,
    media: list[str] | None,
    upload_id: int,
    *choices: str | None,
) -> Component:
    """Draws the first tasks that the chosen columns make, or says why they make none."""
    require(current_user(), Role.OPERATOR)
    if not prompt:
        return html.P("Choose the prompt's columns to see the tasks.", className="muted")
    upload = get_upload(current_user(), upload_id)
    remarks = list[str]()
    columns = _columns(prompt, answer, task_id, media)
    addresses = dict[str, str]()

    def keep(item: Media) -> None:
        addresses[item.name] = inline_address(item)

    try:
        tasks = services.preview(upload, columns, reading=_reading(choices), note=remarks.append, keep=keep)
    except InputError as error:
        return ui.banner(str(error), "error")
    return ui.stack(*map(ui.banner, remarks), ui.task_table(tasks, addresses))


@on_click(
    "import",
    navigation(),
    Output("import-problem", "children"),
    *(State(id, "value") for id in (*COLUMN_INPUTS, "dataset-name", "held-out")),
    State("upload-id", "data"),
    *(State(id, "value") for id in READING_INPUTS),
)
def start_import(
    prompt: list[str] | None,
    answer: str | None,
    task_id: str | None,
    media: list[str] | None,
    name: str,
    percent: str,
    upload_id: int,
    *choices: str | None,
) -> tuple[Any, Any]:
    """Starts the import and goes to the new dataset's page, or shows why it was refused."""
    try:
        if not prompt:
            raise InputError("Choose at least one column for the prompt.")
        columns = _columns(prompt, answer, task_id, media)
        upload = get_upload(current_user(), upload_id)
        dataset = services.create_dataset(current_user(), name, upload, columns, _share(percent), _reading(choices))
    except InputError as error:
        return no_update, ui.banner(str(error), "error")
    return f"/datasets/{dataset.pk}", None


def _columns(prompt: list[str], answer: str | None, task_id: str | None, media: list[str] | None) -> dict[str, Any]:
    shown = [] if ONLY_TEXT in (media or []) else media or None
    return {"prompt": prompt, "answer": answer, "id": task_id, "media": shown}


def _reading(choices: tuple[str | None, ...]) -> dict[str, str]:
    given = zip(Reading.model_fields, choices, strict=False)
    return {key: value.strip() for key, value in given if value and value.strip()}


def _column_fields(upload: Upload, reading: dict[str, str]) -> list[Component]:
    try:
        names, problems = services.columns_of(upload, reading), []
    except InputError as error:
        names, problems = [], [ui.banner(str(error), "error")]
    guess = guess_columns(names)
    if reading.get("form") == "documents":
        guess = Columns(prompt=text_columns(names), id=guess.id)
    media: Any = [{"value": ONLY_TEXT, "label": "None: only text"}, *({"value": name, "label": name} for name in names)]
    fields = ui.fields(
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
            "Images or audio",
            dcc.Dropdown(media, id="media-columns", multi=True, placeholder="Found by their names"),
            "The columns to show to the model.",
        ),
    )
    return [*problems, fields]


def _share(percent: str | None) -> float:
    try:
        if 0 <= (share := float((percent or "").strip(" %")) / 100) < 1:
            return share
    except ValueError:
        pass
    raise InputError(f"Held out must be a number from 0 to below 100, got '{percent}'.")
