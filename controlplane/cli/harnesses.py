"""The `rollhouse harnesses` commands, which save and show the harnesses in a server's library."""

import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from controlplane.cli.client import Api, echo_list, echo_text
from controlplane.cli.options import json_option
from rollhouse.client import Row
from runtime.spec.yaml_text import LARGEST_FILE_BYTES


@click.group()
def harnesses() -> None:
    """Keep versions of harness configs on the server, for specs to name."""


@harnesses.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--name", help="With none, the name in the file, or else the file's own.")
@click.option("--note", default="", help="What changed, and why.")
@click.option("--after", type=int, metavar="VERSION", help="Refuse unless this is the newest version. 0 means none.")
def add(file: Path, name: str | None, note: str, after: int | None) -> None:
    """Save a YAML file as a harness, or as the next version of one."""
    given = {key: value for key, value in {"name": name, "note": note, "version": after}.items() if value is not None}
    with file.open("rb") as content:
        # One byte too many is enough for the server to refuse it.
        saved = Api().post("harnesses/", data=given, files={"file": (file.name, content.read(LARGEST_FILE_BYTES + 1))})
    click.echo(f"{saved['name']}@{saved['version']}")


@harnesses.command("list")
@click.argument("name", required=False)
@json_option
def list_harnesses(name: str | None, as_json: bool) -> None:
    """List the harnesses, or the versions of one."""

    def cells(harness: Row) -> list[Any]:
        tools = ", ".join(harness["config"].get("tools", []))
        return [harness["name"], harness["version"] or "shipped", harness["author"], tools, harness["note"]]

    found = Api().each(f"harnesses/{quote(name, safe='@')}/versions/" if name else "harnesses/")
    echo_list(found, ["name", "version", "author", "tools", "note"], as_json, cells)


@harnesses.command()
@click.argument("reference", metavar="NAME[@VERSION]")
def show(reference: str) -> None:
    """Print a harness as YAML, which `add` takes back."""
    with Api().stream("GET", f"harnesses/{quote(reference, safe='@')}/yaml/") as response:
        text = response.read().decode()
    # A pipe gets it exactly, tabs and all.
    if sys.stdout.isatty():
        echo_text(text.removesuffix("\n"))
    else:
        click.echo(text, nl=False)
