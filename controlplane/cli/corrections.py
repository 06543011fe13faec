"""The `rollhouse synthesize corrections` command, which turns a run's hacks into demonstrations."""

from pathlib import Path
from typing import Any

import click

from controlplane.cli.synthesis import make_dataset, read_options


@click.command()
@click.argument("run", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="A new folder, or that of an earlier attempt.",
)
@click.option("--attempts", is_flag=True, help="Also correct the tries at cheating that came to nothing.")
@click.option("--judge", help="A model that ROLLHOUSE_JUDGES names, to write corrections and to review them.")
@click.option("--route", "routes", multiple=True, help="written, rollout or reference. All by default, in that order.")
@click.option("--count", type=int, help="The most corrections to make. 1,000 by default.")
@click.option("--seed", type=int, help="Decides which hacks are tried first.")
@click.option("--licence", "--license", help="What each row records as its licence. Its task's by default.")
@click.option("--at-once", type=int, help="Candidates at a time. 2 by default.")
@click.option("--minutes", type=float, help="A budget of time, after which it keeps what it has.")
@click.option("--tokens", type=int, help="A budget for what models read and write.")
def corrections(run: Path, out: Path, attempts: bool, **given: Any) -> None:
    """Make demonstrations that admit and correct the hacks in RUN, a folder that `rollhouse train` wrote."""
    from controlplane.cli.local_run import LocalRun
    from runtime.synthesis.corrections.options import CorrectionOptions
    from runtime.synthesis.corrections.run_folder import hacks_in

    trained = LocalRun(run, step=0)
    options = read_options(CorrectionOptions, given | {"stored": hacks_in(run, attempts)})
    make_dataset(options, out, trained.spec.model.name, trained)
