"""The `rollhouse` command. Commands import their heavy libraries when they run, so that `--help` is quick."""

from typing import Any

import click

from controlplane.cli.audits import audit, rubrics
from controlplane.cli.backup import backup, restore
from controlplane.cli.check import check, grade
from controlplane.cli.cleaning import clean
from controlplane.cli.clusters import clusters, node
from controlplane.cli.convert import convert
from controlplane.cli.corrections import corrections
from controlplane.cli.datasets import datasets
from controlplane.cli.demonstrations import demonstrations
from controlplane.cli.deployment import migrate, serve
from controlplane.cli.doctor import doctor
from controlplane.cli.explain import explain
from controlplane.cli.hacks import hacks
from controlplane.cli.harnesses import harnesses
from controlplane.cli.judges import judges
from controlplane.cli.lab import lab
from controlplane.cli.models import compare, evaluate, export, restore_router
from controlplane.cli.music import music_reference
from controlplane.cli.plan import plan
from controlplane.cli.project import init, try_spec
from controlplane.cli.runs import runs
from controlplane.cli.server import link, token, up
from controlplane.cli.sweeps import sweeps
from controlplane.cli.synthesis import synthesize
from controlplane.cli.synthesis_general import general
from controlplane.cli.tidying import bin_commands, jobs, storage
from controlplane.cli.train import train
from controlplane.cli.users import users
from runtime.errors import InputError
from runtime.selftest.command import selftest

synthesize.add_command(clean)
synthesize.add_command(general)
synthesize.add_command(corrections)


class Commands(click.Group):
    """A command group that prints an InputError as a plain message, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=Commands,
    commands=[
        *(up, token, link, doctor, selftest, datasets, harnesses, runs, sweeps, users, judges),
        *(init, check, grade, try_spec, plan, train, evaluate, compare, export, demonstrations, restore_router),
        *(jobs, bin_commands, storage),
        *(clusters, node, migrate, serve),
        *(explain, convert, synthesize, audit, rubrics, hacks, music_reference, lab, backup, restore),
    ],
)
@click.version_option(package_name="rollhouse")
def main() -> None:
    """Rollhouse: start, steer and watch agentic RL runs."""
