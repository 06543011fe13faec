"""The `rollhouse runs` commands that take a run to or from other people and servers."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from controlplane.cli.client import Api
from rollhouse.logger import RunFolder
from runtime.errors import InputError

ROUTES = {".html": "html", ".csv": "csv", ".zip": "bundle"}

alias_option = click.option(
    "--alias", "aliases", multiple=True, metavar="NAME=ALIAS", help="Hide a source's or a harness's name."
)
days_option = click.option(
    "--days", type=click.FloatRange(0, 36500, min_open=True), help="When it expires. With none, never."
)


def link_settings(aliases: tuple[str, ...], days: float | None) -> dict[str, Any]:
    """Returns the values of `--alias` and `--days` as the REST API takes them."""
    return {
        "aliases": dict(alias.partition("=")[::2] for alias in aliases),
        "expires": days and (datetime.now(UTC) + timedelta(days)).isoformat(),
    }


@click.command()
@click.argument("run_ids", nargs=-1, required=True, type=int, metavar="RUN...")
@alias_option
@days_option
def share(run_ids: tuple[int, ...], aliases: tuple[str, ...], days: float | None) -> None:
    """Make a public link to one run or several, and print it."""
    body = {"runs": run_ids[1:]} | link_settings(aliases, days)
    click.echo(Api().post(f"runs/{run_ids[0]}/shares/", json=body)["url"])


@click.command()
@click.argument("run", type=int)
@click.argument("text")
def notice(run: int, text: str) -> None:
    """Post a notice on a run's page. Public links show it."""
    click.echo(f"Posted at step {Api().post(f'runs/{run}/notices/', json={'text': text})['step']}.")


@click.command()
@click.argument("run", type=int)
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def save(run: int, file: Path) -> None:
    """Save a run's log as FILE.html, its metrics as FILE.csv, or a bundle as FILE.zip."""
    if file.suffix.lower() not in ROUTES:
        raise InputError(f"The file's name must end in one of: {', '.join(ROUTES)}.")
    Api().download(f"runs/{run}/{ROUTES[file.suffix.lower()]}/", file)
    click.echo(f"Saved {file}.")


@click.command("import")
@click.argument("bundle", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def import_bundle(bundle: Path) -> None:
    """Import a bundle from another Rollhouse, and print the run's id."""
    with bundle.open("rb") as content:
        click.echo(Api().post("bundles/", files={"file": (bundle.name, content)})["id"])


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def sync(folder: Path) -> None:
    """Send what another trainer's logger left unsent, and print the run's id."""
    run = RunFolder(folder, Api())
    if not run.attempts:
        raise InputError(f"{folder} holds no events. Give the folder that the logger named.")
    try:
        run.deliver_all(run.attempts[-1])
    except InputError as error:
        raise InputError(f"The events were not all sent, and are still in {folder}. {error}") from None
    click.echo(run.run_id())


COMMANDS = [share, notice, save, import_bundle, sync]
