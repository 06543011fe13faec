"""The `rollhouse sweeps` commands, which start runs over seeds and a grid of settings, and compare them."""

import sys
from collections import Counter
from typing import Any

import click

from controlplane.cli.client import Api, echo_list, echo_text
from controlplane.cli.options import json_option, name_after, set_option, timeout_option
from controlplane.cli.remote import for_server, with_saved_harnesses
from controlplane.cli.sharing import alias_option, days_option, link_settings
from rollhouse.client import Row
from runtime.spec.grid import check_size, expand_grid, parse_grid, parse_seeds
from runtime.spec.loading import load_spec, parse_assignments

sweep_argument = click.argument("sweep", type=int)


@click.group()
def sweeps() -> None:
    """Start runs over seeds and settings, and compare them."""


@sweeps.command()
@click.argument("spec_name", metavar="SPEC")
@click.option("--seeds", default="1", metavar="N|A,B,...", help="How many, counting up from the spec's own; or a list.")
@click.option("--vary", "varied", multiple=True, metavar="KEY=A,B,...", help="Try each value: optimizer.lr=1e-5,3e-5.")
@click.option("--name", help="With none, the spec's name.")
@click.option("--cluster", help="A cluster's name, or `local`. With none, the default cluster if there is one.")
@set_option
def start(
    spec_name: str,
    seeds: str,
    varied: tuple[str, ...],
    name: str | None,
    cluster: str | None,
    assignments: tuple[str, ...],
) -> None:
    """Queue a run for each seed of each combination of values, and print the sweep's id."""
    combinations = expand_grid(parse_grid(varied))
    chosen_seeds = parse_seeds(seeds)
    check_size(len(combinations), chosen_seeds if isinstance(chosen_seeds, int) else len(chosen_seeds))
    # Each variant's spec is worked out here, since a varied setting may name a file of this machine.
    overrides = parse_assignments(assignments)
    specs = [load_spec(spec_name, overrides | settings, with_saved_harnesses) for settings in combinations]
    api = Api()
    variants = [
        {"settings": settings, "spec": for_server(api, spec)}
        for settings, spec in zip(combinations, specs, strict=True)
    ]
    body = {"name": name or name_after(spec_name), "variants": variants, "seeds": chosen_seeds}
    sweep = api.post("sweeps/", json=body | ({"cluster": cluster} if cluster else {}))
    click.echo(f"Queued {len(sweep['runs'])} runs. See {api.url}/sweeps/{sweep['id']}", err=True)
    click.echo(sweep["id"])


@sweeps.command("list")
@json_option
def list_sweeps(as_json: bool) -> None:
    """List sweeps, the newest first."""

    def cells(sweep: Row) -> list[Any]:
        variants = {run["variant"] for run in sweep["runs"]}
        return [sweep["id"], sweep["name"], len(variants), _statuses(sweep), sweep["owner"]]

    echo_list(Api().sweeps(), ["id", "name", "variants", "runs", "owner"], as_json, cells)


@sweeps.command()
@sweep_argument
@timeout_option
def wait(sweep: int, timeout: float | None) -> None:
    """Wait until each run has ended or paused. Exit with 1 unless they all finished."""
    found = Api().wait_for_sweep(sweep, timeout)
    click.echo(f"The runs of sweep {sweep}: {_statuses(found)}.")
    sys.exit(0 if all(run["status"] == "finished" for run in found["runs"]) else 1)


@sweeps.command()
@sweep_argument
@click.argument("tag")
@click.option("--baseline", help="A variant's name. With none, the first.")
@click.option("--last", default=1, help="Take each run's mean over this many of the last points.")
@json_option
def compare(sweep: int, tag: str, baseline: str | None, last: int, as_json: bool) -> None:
    """Print where each variant's TAG ended, and its difference from the baseline with a 95% interval."""

    def cells(row: Row) -> list[Any]:
        mean, std = (None if row[key] is None else f"{row[key]:.4g}" for key in ("mean", "std"))
        difference = None if row["difference"] is None else f"{row['difference']:+.4g}"
        interval = None if row["low"] is None else f"{row['low']:+.4g} to {row['high']:+.4g}"
        return [row["variant"], row["runs"], row["step"], mean, std, difference, interval]

    rows = Api().differences(sweep, tag, baseline, last)
    echo_list(rows, ["variant", "runs", "step", "mean", "std", "difference", "95% interval"], as_json, cells)
    for row in rows:
        for note in row["notes"]:
            echo_text(f"{row['variant']}: {note}", err=True)
    if not all(row["is_final"] for row in rows):
        click.echo("Some runs have not ended, so these numbers may still change.", err=True)


@sweeps.command()
@sweep_argument
@alias_option
@days_option
def share(sweep: int, aliases: tuple[str, ...], days: float | None) -> None:
    """Make one public link to all of a sweep's runs, and print it."""
    click.echo(Api().post(f"sweeps/{sweep}/shares/", json=link_settings(aliases, days))["url"])


def _statuses(sweep: Row) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(run["status"] for run in sweep["runs"]).items())
