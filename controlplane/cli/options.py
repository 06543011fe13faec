"""Options that several commands take."""

import click

run_argument = click.argument("run", type=int)
reason_option = click.option("--reason", default="", help="Kept in the run's history.")
set_option = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting: optimizer.lr=1e-5."
)
