"""The `rollhouse judges` commands, which register, test and remove a server's judges."""

import json
import os
from typing import Any

import click

from controlplane.cli.client import Api, echo_list
from controlplane.cli.options import json_option
from runtime.errors import InputError, suggest


@click.group()
def judges() -> None:
    """Register the OpenAI-compatible endpoints that rewards, rules and audits may ask."""


@judges.command()
@click.argument("name")
@click.option("--base-url", required=True, help="Up to and including /v1.")
@click.option("--model", required=True)
@click.option("--key-from", metavar="VARIABLE", help="The environment variable that holds its API key.")
@click.option("--concurrency", type=int, help="Calls at once, from each process that asks it.")
@click.option("--retries", type=int, help="After a lost connection, or a 5xx status. A rate limit is waited out.")
@click.option("--input-price", type=float, help="For a million tokens.")
@click.option("--output-price", type=float, help="For a million tokens.")
@click.option("--structured", is_flag=True, help="It takes response_format with a JSON schema.")
@click.option("--sees-images", is_flag=True, help="Show it the images of the rollouts that it reads.")
@click.option("--hears-audio", is_flag=True, help="Play it the audio of the rollouts that it reads.")
@click.option("--temperature", type=float, help="With none, none is sent.")
@click.option("--context-tokens", type=int, help="The size of its context. Evidence is shortened to fit it.")
@click.option("--extra-body", metavar="JSON", help='More fields for every request: {"reasoning_effort": "low"}.')
@click.option(
    "--header-from",
    metavar="HEADER=VARIABLE",
    multiple=True,
    help="An extra header, and the environment variable that holds its value. It may be repeated.",
)
def add(key_from: str | None, extra_body: str | None, header_from: tuple[str, ...], **settings: Any) -> None:
    """Add a judge, or replace the one of that name. For admins."""
    given = {option: value for option, value in settings.items() if value is not None}
    given["api_key"] = _secret_in(key_from, "the judge's key") if key_from else ""
    given["extra_headers"] = dict(map(_read_header, header_from))
    given["extra_body"] = _read_body(extra_body or "{}")
    Api().post("judges/", json=given)
    click.echo(f"Registered the judge {settings['name']}.")


@judges.command("list")
@json_option
def list_judges(as_json: bool) -> None:
    """List the judges."""
    keys = ["name", "model", "base_url", "concurrency", "retries", "input_price", "output_price", "structured"]
    keys += ["temperature", "context_tokens", "sees_images", "hears_audio"]
    echo_list(Api().each("judges/"), keys, as_json)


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


def _secret_in(variable: str, meaning: str) -> str:
    """Reads a secret from the environment, which keeps it out of the shell's history and the list of processes."""
    if variable not in os.environ:
        raise InputError(f"The variable {variable} is not set. Put {meaning} in it.")
    return os.environ[variable]


def _read_header(option: str) -> tuple[str, str]:
    header, _, variable = option.partition("=")
    if not header or not variable.isidentifier():
        raise InputError("--header-from takes a header and the variable that holds its value, as X-Team=TEAM_TOKEN.")
    return header, _secret_in(variable, f"the value of {header}")


def _read_body(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f'--extra-body must be JSON like {{"reasoning_effort": "low"}}: {error}.') from None


def _route(api: Api, name: str) -> str:
    ids = {judge["name"]: judge["id"] for judge in api.each("judges/")}
    if name not in ids:
        raise InputError(f"There is no judge named '{name}'. {suggest(name, ids)}")
    return f"judges/{ids[name]}/"
