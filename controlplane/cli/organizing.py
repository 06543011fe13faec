"""The `rollhouse runs` commands that label runs, reorder their queue and tidy them away."""

from collections.abc import Sequence

import click

from controlplane.cli.client import Api, echo_table
from controlplane.cli.options import run_argument
from controlplane.cli.tidying import echo_report, ids_argument, tidying_commands


@click.command()
@ids_argument
@click.option("--add", multiple=True, metavar="LABEL")
@click.option("--remove", multiple=True, metavar="LABEL")
@click.option("--project", help="Move them to this project. An empty name takes them out of theirs.")
def label(ids: Sequence[int], add: Sequence[str], remove: Sequence[str], project: str | None) -> None:
    """Add labels to runs, remove others, or set their project."""
    if not add and not remove and project is None:
        raise click.UsageError("Give --add, --remove or --project.")
    changes = {"add": add, "remove": remove} | ({} if project is None else {"project": project})
    echo_report(Api().post("runs/relabel/", json={"runs": ids, **changes}), "changed")


@click.command()
@run_argument
@click.argument("text")
def notes(run: int, text: str) -> None:
    """Replace a run's notes. Public links do not show them."""
    Api().edit(run, notes=text)
    click.echo(f"The notes of run {run} were saved.")


@click.command()
@click.argument("run", type=int, required=False)
@click.option("--to", "position", type=click.IntRange(1), default=1, show_default=True, help="The position for RUN.")
def queue(run: int | None, position: int) -> None:
    """List the queued runs in the order in which they will start. With RUN, move that run first."""
    api = Api()
    if run is not None:
        api.post(f"runs/{run}/queue/", json={"position": position})
    waiting = api.runs(status="queued", archived="any", sort="queued")
    keys = ["id", "name", "owner", "cluster"]
    echo_table(["position", *keys], [[place, *(row[key] for key in keys)] for place, row in enumerate(waiting, 1)])


COMMANDS = [label, notes, queue, *tidying_commands("runs")]
