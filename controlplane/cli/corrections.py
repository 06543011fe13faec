"""The `rollhouse synthesize corrections` command, which turns a run's hacks into demonstrations."""

from pathlib import Path
from typing import Any

import click

from controlplane.cli.client import Api
from controlplane.cli.jobs import wait_for_job
from controlplane.cli.synthesis import make_dataset, print_funnel, read_options
from runtime.errors import InputError


@click.command()
@click.argument("run")
@click.option("--name", help="For a run's id: the dataset of which they become a version.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="For a run's folder: a new folder, or that of an earlier attempt.",
)
@click.option("--attempts", is_flag=True, help="For a run's folder: also correct tries that came to nothing.")
@click.option("--judge", help="A registered model, to write corrections and to review them.")
@click.option("--route", "routes", multiple=True, help="written, rollout or reference. All by default, in that order.")
@click.option("--count", type=int, help="The most corrections to make. 1,000 by default.")
@click.option("--seed", type=int, help="Decides which hacks are tried first.")
@click.option("--held-out", type=float, help="The share that is not trained on. None by default.")
@click.option("--licence", "--license", help="What each row records as its licence. Its task's by default.")
@click.option("--at-once", type=int, help="Candidates at a time. 2 by default.")
@click.option("--minutes", type=float, help="A budget of time, after which it keeps what it has.")
@click.option("--tokens", type=int, help="A budget for what models read and write.")
def corrections(run: str, name: str | None, out: Path | None, attempts: bool, **given: Any) -> None:
    """Make demonstrations that admit and correct the hacks of RUN.

    RUN is an id, whose confirmed flags are taken, or a folder of `rollhouse train`, where the detectors' word stands.
    """
    if run.isdecimal():
        if not name or out or attempts:
            raise InputError("A run on a server takes --name, for its dataset, and neither --out nor --attempts.")
        _on_server(int(run), name, given)
    else:
        if not out or name:
            raise InputError("A run's folder takes --out, for the folder to write, and no --name.")
        _here(Path(run), out, attempts, given)


def _on_server(run: int, name: str, given: dict[str, Any]) -> None:
    api = Api()
    options = {key: value for key, value in given.items() if value not in (None, ())}
    job = api.post(f"runs/{run}/corrections/", json={"name": name, "options": options})
    print_funnel(wait_for_job(api, job["id"]))
    dataset = api.wait_for_dataset(job["id"])
    click.echo(f"Job {job['id']} made version {dataset['version']} of the dataset {dataset['name']}.")


def _here(folder: Path, out: Path, attempts: bool, given: dict[str, Any]) -> None:
    from controlplane.cli.local_run import LocalRun
    from runtime.synthesis.corrections.options import CorrectionOptions
    from runtime.synthesis.corrections.run_folder import hacks_in

    trained = LocalRun(folder, step=0)
    options = read_options(CorrectionOptions, given | {"stored": hacks_in(trained.folder, attempts)})
    make_dataset(options, out, trained.spec.model.name, trained)
