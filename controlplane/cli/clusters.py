"""The `rollhouse clusters` commands, which register clusters, and `rollhouse node`, which runs Ray's nodes."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from controlplane.cli.client import Api, echo_list
from controlplane.cli.options import json_option
from rollhouse.client import Row
from runtime.errors import InputError, suggest


@click.group()
def clusters() -> None:
    """Register the Ray and Slurm clusters that runs may use, and see their nodes."""


@clusters.command()
@click.argument("name")
@click.option("--address", required=True, help="Of Ray's Jobs API, such as http://head:8265.")
@click.option("--token-from", metavar="VARIABLE", help="The environment variable that holds its token.")
@click.option("--server-url", help="Where its nodes reach the server, if not as browsers do.")
@click.option("--shares-files", is_flag=True, help="Its nodes see the server's folders at the same paths.")
@click.option("--default", "is_default", is_flag=True, help="It gets the runs that name no cluster.")
def add(token_from: str | None, server_url: str | None, **settings: Any) -> None:
    """Add a Ray cluster, or replace the settings of the one of that name. For admins."""
    if token_from and token_from not in os.environ:
        raise InputError(f"The variable {token_from} is not set. Put the cluster's token in it.")
    api = Api()
    token = {"token": os.environ[token_from]} if token_from else {}
    _register(api, settings | token | {"server_url": server_url or ""})


@clusters.command("add-slurm")
@click.argument("name")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--server-url", default="", help="Where its nodes reach the server. With none, they use the store.")
@click.option("--shares-files", is_flag=True, help="Its nodes see the server's folders at the same paths.")
@click.option("--default", "is_default", is_flag=True, help="It gets the runs that name no cluster.")
def add_slurm(file: Path, **settings: Any) -> None:
    """Add a Slurm cluster with the settings in a YAML file, or change the one of that name. For admins."""
    from runtime.spec.yaml_text import read_yaml  # The spec is slow to import, and few commands need it.

    _register(Api(), settings | {"slurm": read_yaml(file, str(file)) or {}})


def _register(api: Api, settings: Row) -> None:
    cluster = api.post("clusters/", json=settings)
    found = api.get(f"clusters/{cluster['id']}/nodes/")
    state = found["problem"] or f"It has {sum(node['is_alive'] for node in found['nodes'])} live node(s)."
    click.echo(f"Registered the cluster {cluster['name']}. {state}")


@clusters.command("list")
@json_option
def list_clusters(as_json: bool) -> None:
    """List the clusters."""
    keys = ["name", "kind", "address", "server_url", "shares_files", "is_default"]
    echo_list(Api().each("clusters/"), keys, as_json)


@clusters.command()
@click.argument("name")
@json_option
def nodes(name: str, as_json: bool) -> None:
    """List a cluster's nodes, what is reserved on each, and the runs' processes there."""
    api = Api()
    found = api.get(f"{_route(api, name)}nodes/")
    if found["problem"]:
        raise InputError(found["problem"])

    def cells(node: Row) -> list[Any]:
        return [
            node["name"],
            node["address"],
            node["state"] or ("lost" if not node["is_alive"] else "head" if node["is_head"] else "worker"),
            *(f"{node[f'{kind}_reserved']:g}/{node[kind]:g}" for kind in ("cpus", "gpus")),
            ", ".join(f"{count} of run {run}" for run, count in Counter(w["run"] for w in node["workers"]).items()),
        ]

    echo_list(found["nodes"], ["name", "address", "state", "cpus", "gpus", "processes"], as_json, cells)


@clusters.command("write-off")
@click.argument("name")
@click.confirmation_option(prompt="If a driver is still alive there, two may write one run's checkpoints. Go on?")
def write_off(name: str) -> None:
    """Count the attempts on a cluster that is gone for good as dead. For admins."""
    api = Api()
    with api.stream("POST", f"{_route(api, name)}write-off/"):
        click.echo(f"The attempts on {name} count as dead. Its runs can now be moved or stopped.")


@clusters.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a cluster. For admins."""
    api = Api()
    with api.stream("DELETE", _route(api, name)):
        click.echo(f"Removed the cluster {name}.")


def _route(api: Api, name: str) -> str:
    ids = {cluster["name"]: cluster["id"] for cluster in api.each("clusters/")}
    if name not in ids:
        raise InputError(f"There is no cluster named '{name}'. {suggest(name, ids)}")
    return f"clusters/{ids[name]}/"


@click.group()
def node() -> None:
    """Run a node of a Ray cluster in the foreground. It wants RAY_AUTH_TOKEN, and contacts no outside address."""


def _resource_options(command: Callable[..., None]) -> Callable[..., None]:
    for kind in ("GPUs", "CPUs"):
        help = f"How many {kind} runs may reserve here. With none, all."
        command = click.option(f"--{kind.lower()}", type=click.IntRange(0), help=help)(command)
    return command


@node.command()
@click.option("--address", required=True, help="This machine's, as the server and the other nodes reach it.")
@click.option("--port", type=click.IntRange(1, 65535), default=6379, show_default=True, help="For the other nodes.")
@click.option("--api-port", type=click.IntRange(1, 65535), default=8265, show_default=True, help="For the server.")
@_resource_options
def head(**options: Any) -> None:
    """Start a cluster. Drivers run on this node."""
    from runtime.distributed.node import run_head

    run_head(**options)


@node.command()
@click.option("--head", required=True, metavar="HOST[:PORT]")
@click.option("--address", help="This machine's, as the other nodes reach it. With none, the one that faces the head.")
@_resource_options
def worker(**options: Any) -> None:
    """Join a cluster."""
    from runtime.distributed.node import run_worker

    run_worker(**options)
