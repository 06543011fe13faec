"""The commands that archive, delete and restore runs, jobs and datasets, and that show the bin and the disk."""

import json
from collections.abc import Sequence
from typing import Any

import click

from apps.common.sizes import size_as_text
from controlplane.cli.client import Api, echo_list, echo_table, echo_text
from controlplane.cli.options import json_option

ids_argument = click.argument("ids", type=int, nargs=-1, required=True)
yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")
archived_option = click.option("--archived", is_flag=True, help="List only what is archived.")


def tidying_commands(kinds: str) -> list[click.Command]:
    """Returns `archive`, `unarchive`, `restore` and `delete`, for "runs", "jobs" or "datasets"."""

    def simple(name: str, route: str, done: str, summary: str) -> click.Command:
        @click.command(name, help=summary)
        @ids_argument
        def command(ids: Sequence[int]) -> None:
            echo_report(Api().post(route, json={kinds: ids}), done)

        return command

    @click.command(help=f"Put {kinds} in the bin, from which they can be restored.")
    @ids_argument
    @click.option("--for-good", is_flag=True, help="Then delete them from the bin, with their files.")
    @yes_option
    def delete(ids: Sequence[int], for_good: bool, yes: bool) -> None:
        api = Api()
        if for_good and not yes:
            click.confirm(f"Delete {len(ids)} of the {kinds} for good? That cannot be undone.", abort=True)
        report = api.post("bin/", json={kinds: ids})
        if for_good:
            purged = api.post("bin/purge/", json={kinds: [entry["id"] for entry in report["done"]]})
            report = {"done": purged["done"], "refused": report["refused"] + purged["refused"]}
        echo_report(report, "deleted for good" if for_good else "put in the bin")

    return [
        simple("archive", "archive/", "archived", f"Leave {kinds} out of the lists. They stay as they are."),
        simple("unarchive", "unarchive/", "unarchived", f"Put archived {kinds} back in the lists."),
        simple("restore", "bin/restore/", "restored", f"Take {kinds} out of the bin."),
        delete,
    ]


def echo_report(report: dict[str, Any], done: str) -> None:
    """Prints what a batch did to each item. If it refused any, it says why and exits with 1."""
    for entry in report["done"]:
        click.echo(f"{entry['kind'].capitalize()} {entry['id']} was {done}.")
    for entry in report["refused"]:
        echo_text(entry["detail"], err=True)
    if report["refused"]:
        raise SystemExit(1)


@click.group(commands=tidying_commands("jobs"))
def jobs() -> None:
    """List, archive and delete the jobs on a server."""


@jobs.command("list")
@archived_option
@json_option
def list_jobs(archived: bool, as_json: bool) -> None:
    """List jobs, the newest first."""
    echo_list(Api().each("jobs/", archived=archived), ["id", "kind", "status", "run", "owner", "created"], as_json)


@click.group("bin")
def bin_commands() -> None:
    """List and empty the bin of a server."""


@bin_commands.command("list")
@json_option
def list_bin(as_json: bool) -> None:
    """List what is in the bin, the last deleted first, with whatever keeps it from being deleted for good."""

    def cells(entry: dict[str, Any]) -> list[Any]:
        return [*_described(entry), entry["binned_by"], entry["objection"]]

    echo_list(Api().each("bin/"), ["kind", "id", "name", "size", "deleted_by", "objection"], as_json, cells)


@bin_commands.command()
@yes_option
def empty(yes: bool) -> None:
    """Delete for good all that is in the bin, apart from what is still needed."""
    api = Api()
    entries = list(api.each("bin/", page_size=1000))
    if not entries:
        click.echo("The bin is empty.")
        return
    if not yes:
        click.confirm(f"Delete all {len(entries):,} in the bin for good? That cannot be undone.", abort=True)
    ids: dict[str, list[int]] = {}
    for entry in entries:
        ids.setdefault(f"{entry['kind']}s", []).append(entry["id"])
    echo_report(api.post("bin/purge/", json=ids), "deleted for good")


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print it all as JSON, with sizes in bytes.")
def storage(as_json: bool) -> None:
    """Show what takes a server's disk, and its largest runs, jobs and datasets."""
    found = Api().get("storage/")
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    totals = found["parts"] | {"Of these, in the bin": found["in_bin"], "Free": found["free"]}
    echo_table(["what", "size"], [[name, size_as_text(size)] for name, size in totals.items() if size is not None])
    click.echo()
    echo_table(["kind", "id", "name", "size"], [_described(entry) for entry in found["largest"]])
    for leftover in found["stuck"]:
        echo_text(f"{leftover['url']} could not be removed. {leftover['problem']}", err=True)


def _described(entry: dict[str, Any]) -> list[Any]:
    return [entry["kind"], entry["id"], entry["name"], size_as_text(entry["size"])]
