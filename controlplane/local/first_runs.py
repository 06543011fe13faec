"""What `rollhouse up` can start with. Django is set up by the time that these are called."""

from pathlib import Path

import click

from runtime.errors import InputError

RECORDED_TOUR, RECORDED_NAME = Path(__file__).with_name("recorded-tour.zip"), "tour (recorded)"


def start_preset(name: str) -> None:
    from apps.accounts.services import local_admin
    from apps.runs.models import OVER, Run, Status
    from apps.runs.services.creation import start_run
    from runtime.spec import load_preset

    if Run.objects.filter(name=name).exclude(status__in=[*OVER, Status.FAILED]).exists():
        click.echo(f"An earlier {name} run has not ended, so no other was started.")
        return
    try:
        click.echo(f"Started {start_run(local_admin(), name, load_preset(name))}.")
    except InputError as error:
        click.echo(f"The {name} run was not started. {error} The `smoke` preset needs no download.", err=True)


def import_recorded_tour() -> None:
    from apps.accounts.services import local_admin
    from apps.runs.models import Run
    from apps.sharing.bundles import import_bundle

    if not Run.objects.filter(name=RECORDED_NAME).exists():
        with RECORDED_TOUR.open("rb") as bundle:
            click.echo(f"Imported {import_bundle(local_admin(), bundle)}, to explore while yours starts.")
