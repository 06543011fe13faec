"""`rollhouse synthesize general`, which makes workspaces and their tasks with a registered model."""

from pathlib import Path
from typing import Any

import click

from controlplane.cli.synthesis import make_dataset, read_options, synthesis_options


@click.command()
@click.option("--judge", required=True, help="The model that writes and reviews, as ROLLHOUSE_JUDGES names it.")
@click.option("--scenario", "scenarios", multiple=True, help="A place of work, in your own words.")
@click.option("--kind-of-work", "kinds_of_work", multiple=True, help="What the tasks should ask for.")
@synthesis_options
@click.option("--per-workspace", type=int, help="The most tasks to try in each workspace. 4 by default.")
@click.option("--grader", help="The model that marks open-ended items, here and in training. --judge by default.")
@click.option("--second-judge", help="Another model that marks them, for the agreement between judges.")
@click.option("--judgements", type=int, help="How often each judge marks the same work. 3 by default.")
@click.option("--repairs", type=int, help="How often a faulty part goes back to the model. 2 by default.")
@click.option("--reruns", type=int, help="Of the grading, before and after the reference solution. 8 by default.")
@click.option("--tool-turns", type=int, help="The model's turns with a shell. 12 by default; 0 if it has no tools.")
@click.option("--timeout", type=float, help="Seconds for a mock's call, a rubric's code or a verdict. 120 by default.")
def general(out: Path, model: str, **given: Any) -> None:
    """Make office tasks with files, a database and MCP tools. It needs a capable model."""
    from runtime.synthesis.general.options import GeneralSynthesisOptions

    make_dataset(read_options(GeneralSynthesisOptions, given), out, model)
