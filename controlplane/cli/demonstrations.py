"""The `rollhouse demonstrations` command, which turns a run's best stored rollouts into dialogues to train on."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import click

from runtime.errors import InputError
from runtime.media.item import Media


@click.command()
@click.argument("run")
@click.option("--out", required=True, type=click.File("x", encoding="utf-8", lazy=True), help="A new JSONL file.")
@click.option("--least-reward", default=1.0, show_default=True)
def demonstrations(run: str, out: TextIO, least_reward: float) -> None:
    """Write the best stored rollouts of RUN, a folder or an id, as dialogues for SFT or for distillation prefixes."""
    from runtime.rollout.archive import RECORD, StepArchive
    from runtime.rollout.objectives import best

    records = _from_server(run) if run.isdecimal() else _from_folder(Path(run))
    read = partial(_fetch_media, run) if run.isdecimal() else StepArchive(str(Path(run, "steps"))).media.read
    sequences = (RECORD.validate_python(record).sequence for record in records)
    count = 0
    for row in best.demonstrations(sequences, least_reward, read):
        print(json.dumps(row), file=out)
        count += 1
    if not count:
        raise InputError(f"{run} has stored no clean rollout with a reward of {least_reward:g} or more.")
    click.echo(f"Wrote {count} dialogues.")


def _from_folder(folder: Path) -> Iterator[Any]:
    for file in sorted(folder.glob("steps/*/trajectories.jsonl"), reverse=True):
        with file.open("rb") as lines:
            yield from map(json.loads, lines)


def _fetch_media(run: str, name: str) -> Media:
    from controlplane.cli.client import Api

    with Api().stream("GET", f"runs/{run}/media/{name}/") as response:
        return Media(name, response.read())


def _from_server(run: str) -> Iterator[Any]:
    from controlplane.cli.client import Api

    api = Api()
    for entry in api.each(f"runs/{run}/trajectories/"):
        yield api.get(f"runs/{run}/trajectories/{entry['id']}/")
