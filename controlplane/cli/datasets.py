from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import click

from controlplane.cli.client import Api, echo_table
from controlplane.cli.remote import upload
from runtime.spec.sources import DEFAULT_HELD_OUT, Columns


def file_and_columns(command: Callable[..., Any]) -> Callable[..., Any]:
    for decorate in (
        click.option("--id", "id_column", metavar="COL", help="The column that names a task."),
        click.option("--answer", metavar="COL", help="The column with the right answer."),
        click.option("--prompt", multiple=True, metavar="COL", help="A prompt column. Several are joined in order."),
        click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path)),
    ):
        command = decorate(command)
    return command


@click.group()
def datasets() -> None:
    """Look at data files, and upload them."""


@datasets.command()
@file_and_columns
@click.option("--limit", type=click.IntRange(min=1), help="Print only the first tasks.")
def preview(file: Path, prompt: tuple[str, ...], answer: str | None, id_column: str | None, limit: int | None) -> None:
    """Print the tasks as read, one JSON object a line. Needs no server."""
    from runtime.tasks.mapping import read_tasks

    columns = Columns(prompt=list(prompt), answer=answer, id=id_column)
    for task in islice(read_tasks(str(file.resolve()), file.name, columns), limit):
        click.echo(task.to_json(with_extra=False))


@datasets.command()
@file_and_columns
@click.option("--name", help="With none, the file's name. An existing name gets a new version.")
@click.option("--held-out", type=float, default=DEFAULT_HELD_OUT, show_default=True, help="The share to evaluate on.")
def add(
    file: Path, prompt: tuple[str, ...], answer: str | None, id_column: str | None, name: str | None, held_out: float
) -> None:
    """Upload a file, and wait until it is imported."""
    fields = {
        "name": name or file.stem,
        "prompt": list(prompt),
        "answer": answer,
        "id": id_column,
        "held_out": held_out,
    }
    dataset = upload(Api(), file, fields)
    click.echo(
        f"{dataset['name']} version {dataset['version']} is ready: {dataset['train_tasks']} tasks to train on, "
        f"{dataset['held_out_tasks']} held out. The prompt is {' + '.join(dataset['columns']['prompt'])}, "
        f"and the answer is {dataset['columns']['answer'] or 'not a column'}."
    )


@datasets.command("list")
def list_datasets() -> None:
    """List every version."""
    keys = ["id", "name", "version", "status", "train_tasks", "held_out_tasks"]
    echo_table(keys, [[dataset[key] for key in keys] for dataset in Api().each("datasets/")])
