import os

import click

from controlplane.cli.client import Api, echo_table
from runtime.errors import InputError


@click.group()
def judges() -> None:
    """Register the OpenAI-compatible endpoints that rules may ask."""


@judges.command()
@click.argument("name")
@click.option("--base-url", required=True, help="Up to and including /v1.")
@click.option("--model", required=True)
@click.option("--key-from", metavar="VARIABLE", help="The environment variable that holds its API key.")
def add(name: str, base_url: str, model: str, key_from: str | None) -> None:
    """Add a judge, or replace the one of that name. For admins."""
    if key_from and key_from not in os.environ:
        raise InputError(f"The variable {key_from} is not set. Put the judge's key in it.")
    key = os.environ[key_from] if key_from else ""
    Api().post("judges/", json={"name": name, "base_url": base_url, "model": model, "api_key": key})
    click.echo(f"Registered the judge {name}.")


@judges.command("list")
def list_judges() -> None:
    """List the judges."""
    keys = ["name", "model", "base_url"]
    echo_table(keys, [[judge[key] for key in keys] for judge in Api().each("judges/")])
