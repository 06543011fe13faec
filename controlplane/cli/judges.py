import os
from typing import Any

import click

from controlplane.cli.client import Api, echo_table
from runtime.errors import InputError, suggest


@click.group()
def judges() -> None:
    """Register the OpenAI-compatible endpoints that rules may ask."""


@judges.command()
@click.argument("name")
@click.option("--base-url", required=True, help="Up to and including /v1.")
@click.option("--model", required=True)
@click.option("--key-from", metavar="VARIABLE", help="The environment variable that holds its API key.")
@click.option("--concurrency", type=int, help="Calls at once, from each process that asks it.")
@click.option("--retries", type=int, help="After a lost connection, or a status such as 429.")
@click.option("--input-price", type=float, help="For a million tokens.")
@click.option("--output-price", type=float, help="For a million tokens.")
@click.option("--structured", is_flag=True, help="It takes response_format with a JSON schema.")
def add(key_from: str | None, **settings: Any) -> None:
    """Add a judge, or replace the one of that name. For admins."""
    if key_from and key_from not in os.environ:
        raise InputError(f"The variable {key_from} is not set. Put the judge's key in it.")
    key = os.environ[key_from] if key_from else ""
    given = {option: value for option, value in settings.items() if value is not None}
    Api().post("judges/", json=given | {"api_key": key})
    click.echo(f"Registered the judge {settings['name']}.")


@judges.command("list")
def list_judges() -> None:
    """List the judges."""
    keys = ["name", "model", "base_url", "concurrency", "retries", "input_price", "output_price", "structured"]
    echo_table(keys, [[judge[key] for key in keys] for judge in Api().each("judges/")])


@judges.command("test")
@click.argument("name")
def try_judge(name: str) -> None:
    """Ask a judge one question from the server, and check its answer. For admins."""
    api = Api()
    result = api.post(f"{_route(api, name)}test/")
    if result["error"]:
        raise InputError(f"{name} failed the test after {result['seconds']:.2f} s: {result['error']}")
    tokens = f"{result['input_tokens']} tokens in and {result['output_tokens']} out"
    click.echo(f"{name} gave a usable answer in {result['seconds']:.2f} s, with {tokens}.")


@judges.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a judge. For admins."""
    api = Api()
    with api.stream("DELETE", _route(api, name)):
        click.echo(f"Removed the judge {name}.")


def _route(api: Api, name: str) -> str:
    ids = {judge["name"]: judge["id"] for judge in api.each("judges/")}
    if name not in ids:
        raise InputError(f"There is no judge named '{name}'. {suggest(name, ids)}")
    return f"judges/{ids[name]}/"
