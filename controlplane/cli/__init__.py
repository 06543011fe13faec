"""The `rollhouse` command. Commands import their heavy libraries when they run, so that `--help` is quick."""

from typing import Any

import click

from controlplane.cli.train import train
from runtime.errors import InputError


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands, commands=[train])
@click.version_option(package_name="rollhouse")
def main() -> None:
    """Rollhouse: start, steer and watch agentic RL runs."""
