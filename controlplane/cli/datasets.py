"""The `rollhouse datasets` commands, which preview, check, upload and list data."""

import asyncio
import json
from collections.abc import Callable
from functools import partial, wraps
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from controlplane.cli.client import Api, echo_list, echo_table, echo_text
from controlplane.cli.options import json_option, set_option
from controlplane.cli.remote import upload, uploaded_datasets, with_any_harnesses
from controlplane.cli.tidying import archived_option, tidying_commands
from controlplane.home import home
from runtime.errors import InputError
from runtime.spec.base import validate
from runtime.spec.loading import load_spec, load_task_spec, locate_data, parse_assignments
from runtime.spec.sources import DEFAULT_HELD_OUT, Columns, Reading
from runtime.spec.tasks import TaskSpec

echo_note = partial(echo_text, err=True)


def file_and_columns(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds FILE and the options for reading it to a command, which is given a `url`, `columns` and a `reading`."""

    @wraps(command)
    def checked(file: str, prompt: tuple[str, ...], answer: str | None, id_column: str | None, **others: Any) -> Any:
        if "://" not in (url := locate_data(file, Path.cwd())) and not Path(url).exists():
            raise InputError(f"There is no file or folder {file}.")
        media = list(others.pop("media"))
        if (only_text := others.pop("no_media")) and media:
            raise InputError("Give either --media or --no-media.")
        chosen = {
            "prompt": list(prompt),
            "answer": answer,
            "id": id_column,
            "media": [] if only_text else media or None,
        }
        columns = validate(Columns, chosen)
        reading = validate(Reading, {key: others.pop(key) for key in Reading.model_fields})
        return command(url, columns, reading, **others)

    for decorate in (
        *(click.option(f"--{key}", help=field.description) for key, field in reversed(Reading.model_fields.items())),
        click.option("--no-media", is_flag=True, help="Show the model only text."),
        click.option("--media", multiple=True, metavar="COL", help="A column of images or audio. May be repeated."),
        click.option("--id", "id_column", metavar="COL", help="The column that names a task."),
        click.option("--answer", metavar="COL", help="The column with the right answer."),
        click.option("--prompt", multiple=True, metavar="COL", help="A prompt column. Several are joined in order."),
        click.argument("file", type=click.Path()),
    ):
        decorate(checked)
    return checked


@click.group(commands=tidying_commands("datasets"))
def datasets() -> None:
    """Look at data files, and upload them. FILE may also be a folder, or OWNER/NAME on the Hugging Face Hub."""


@datasets.command()
@file_and_columns
@click.option("--limit", type=click.IntRange(min=1), help="Print only the first tasks.")
@click.option("--template", metavar="JINJA", help="Makes the prompt from the row's columns, as `data.template` does.")
def preview(url: str, columns: Columns, reading: Reading, limit: int | None, template: str | None) -> None:
    """Print the tasks as read, one JSON object a line. Needs no server."""
    from runtime.tasks.mapping import read_tasks
    from runtime.tasks.readers import label_of

    for task in islice(read_tasks(url, label_of(url), columns, reading, echo_note, template), limit):
        click.echo(task.to_json(with_extra=False))


@datasets.command()
@file_and_columns
@click.option("--name", help="With none, the file's name. An existing name gets a new version.")
@click.option("--held-out", type=float, default=DEFAULT_HELD_OUT, show_default=True, help="The share to evaluate on.")
def add(url: str, columns: Columns, reading: Reading, name: str | None, held_out: float) -> None:
    """Upload a file with the images and audio that it names, and wait until it is imported."""
    from runtime.tasks.readers import stem_of
    from runtime.tasks.sending import as_parcel

    api = Api()
    with as_parcel(url, reading, echo_note, columns) as parcel:
        fields = {"name": name or stem_of(parcel.file.name), "held_out": held_out}
        dataset = upload(api, parcel.file, fields | columns.model_dump() | parcel.reading.model_dump())
    for remark in dataset.get("remarks", []):
        echo_note(remark)
    echo_text(
        f"{dataset['name']} version {dataset['version']} is ready: {dataset['train_tasks']} tasks to train on, "
        f"{dataset['held_out_tasks']} held out. The prompt is {' + '.join(dataset['columns']['prompt'])}, "
        f"and the answer is {dataset['columns']['answer'] or 'not a column'}."
    )


@datasets.command()
@click.argument("spec_name", metavar="SPEC")
@set_option
def check(spec_name: str, assignments: tuple[str, ...]) -> None:
    """Check every task of a spec, and list those whose rendered prompt is too long. Exits with 1 if any is."""
    spec = load_spec(spec_name, parse_assignments(assignments), with_any_harnesses)
    from runtime.launch.checking.prompts import check_prompts
    from runtime.tasks.fitting import what_is_too_long

    with uploaded_datasets(spec) as dataset_urls:
        results = asyncio.run(check_prompts(spec, home() / "models", dataset_urls))
    rows = [[source, one.split, one.task, one.tokens] for source, (_, found) in results.items() for one in found]
    if rows:
        echo_table(["source", "split", "task", "tokens"], rows)
    total = sum(len(tasks.train) + len(tasks.held_out) for tasks, _ in results.values())
    consequence = " A run would leave them out." if rows else ""
    click.echo(f"{len(rows):,} of {total:,} prompts {what_is_too_long(spec.sampling)}.{consequence}")
    raise SystemExit(int(bool(rows)))


@datasets.command()
@click.argument("spec_name", metavar="SPEC")
@click.option("--source", help="With none, the spec's only source.")
@set_option
def rows(spec_name: str, source: str | None, assignments: tuple[str, ...]) -> None:
    """Print a source's rows with their ids, one JSON object a line. It is for tasks that no file holds."""
    from runtime.jobs.settings import choose_source
    from runtime.launch.preflight import load_sources
    from runtime.media.store import MediaStore
    from runtime.tasks.media.exporting import row_of

    spec = load_task_spec(spec_name, parse_assignments(assignments), with_any_harnesses)
    one = TaskSpec(sources=[choose_source(spec, source)], code=spec.code)
    with TemporaryDirectory() as scratch:
        media = MediaStore(scratch)
        (tasks,) = asyncio.run(load_sources(one, {}, media.put)).values()
        for task in chain(tasks.train, tasks.held_out):
            click.echo(json.dumps(row_of(task, media) | {"id": task.id}, default=str))


@datasets.command("list")
@archived_option
@json_option
def list_datasets(archived: bool, as_json: bool) -> None:
    """List every version."""
    keys = ["id", "name", "version", "status", "train_tasks", "held_out_tasks"]
    echo_list(Api().each("datasets/", archived=archived), keys, as_json)
