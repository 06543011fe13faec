"""What `rollhouse up` needs Django for as it starts. Each errand is a short process, so the supervisor stays small.

python -m controlplane.local.errands prepare URL | first-runs [--quickstart] [--tour]
"""

import json
import subprocess
import sys

import click

from controlplane.cli import Commands
from controlplane.home import server_file, write_private
from controlplane.local.database import open_database, prepare_store
from controlplane.local.first_runs import import_recorded_tour, start_preset
from runtime.processes import TetheredProcess


def run_errand(*arguments: str) -> str:
    """Runs an errand, and returns what it printed. If it fails, it has said why, and this command ends too."""
    command = [sys.executable, "-P", "-m", __name__, *arguments]
    with TetheredProcess(command, stdout=subprocess.PIPE, text=True) as process:
        output, _ = process.communicate()
    if process.returncode:
        raise click.exceptions.Exit(1)
    return output


@click.group(cls=Commands)
def errands() -> None:
    """Does one errand. DATABASE_URL names a server that is up."""


@errands.command()
@click.argument("url")
def prepare(url: str) -> None:
    """Readies the database and the store, leaves a token for the command line, and prints a sign-in link."""
    open_database(None)
    prepare_store()
    from django.conf import settings

    from apps.accounts import services as accounts

    admin = accounts.local_admin()
    token = accounts.replace_token(admin, "this machine's command line")
    write_private(server_file(), json.dumps({"url": url, "public_url": settings.PUBLIC_URL, "token": token}))
    click.echo(settings.PUBLIC_URL + accounts.sign_in_path(admin))


@errands.command("first-runs")
@click.option("--quickstart", is_flag=True)
@click.option("--tour", is_flag=True)
def first_runs(quickstart: bool, tour: bool) -> None:
    """Adds the runs that were asked for."""
    open_database(None, migrate=False)
    if quickstart:
        start_preset("quickstart")
    if tour:
        import_recorded_tour()
        start_preset("tour")


if __name__ == "__main__":
    errands()
