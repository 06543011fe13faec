"""The `rollhouse runs` commands that export a run's rollouts as JSONL or Parquet."""

from pathlib import Path

import click

from controlplane.cli.client import Api
from controlplane.cli.options import run_argument
from runtime.spec.loading import split_assignments

file_argument = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))


@click.command()
@run_argument
@file_argument
@click.option("--where", multiple=True, metavar="FILTER=VALUE", help="Such as min_reward=1, text=sorry or min_step=50.")
def transcripts(run: int, file: Path, where: tuple[str, ...]) -> None:
    """Save the kept rollouts, with their messages, as FILE.jsonl or FILE.parquet."""
    Api().save_transcripts(run, file, **split_assignments(where))
    click.echo(f"Saved {file}.")


@click.command()
@run_argument
@file_argument
@click.option("--min-step", type=int)
@click.option("--max-step", type=int)
def outcomes(run: int, file: Path, min_step: int | None, max_step: int | None) -> None:
    """Save the outcome of every rollout, without its text, as FILE.jsonl or FILE.parquet."""
    Api().save_outcomes(run, file, min_step, max_step)
    click.echo(f"Saved {file}.")


COMMANDS = [transcripts, outcomes]
