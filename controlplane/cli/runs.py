"""The `rollhouse runs` commands, which start, steer and inspect runs through a server's REST API."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from controlplane.cli import organizing, rollouts, sharing
from controlplane.cli.client import Api, echo_list, echo_table, echo_text
from controlplane.cli.jobs import wait_for_job
from controlplane.cli.options import json_option, name_after, reason_option, run_argument, set_option, timeout_option
from controlplane.cli.remote import for_server, upload_code, with_saved_harnesses
from controlplane.cli.tidying import archived_option
from rollhouse.client import UNDER_WAY, Client, Row
from runtime.errors import InputError
from runtime.spec.loading import load_spec, parse_assignments

code_option = click.option(
    "--code",
    "code_folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Upload this folder as the new code. It needs the right to upload code.",
)


@click.group(commands=[*sharing.COMMANDS, *rollouts.COMMANDS, *organizing.COMMANDS])
def runs() -> None:
    """Start, steer and inspect runs on a server."""


@runs.command()
@click.argument("spec_name", metavar="SPEC")
@click.option("--name", help="With none, the spec's name.")
@click.option("--cluster", help="A cluster's name, or `local`. With none, the default cluster if there is one.")
@set_option
def start(spec_name: str, name: str | None, cluster: str | None, assignments: tuple[str, ...]) -> None:
    """Queue a run from a file or a preset, and print its id.

    Data files that the server lacks are uploaded. So is code, if an admin has given you that right.
    """
    spec = load_spec(spec_name, parse_assignments(assignments), with_saved_harnesses)
    api = Api()
    click.echo(api.start(name or name_after(spec_name), for_server(api, spec), cluster=cluster or None)["id"])


@runs.command("list")
@click.option("--search", help="Words in the name, project, labels, notes, owner or model.")
@click.option("--status", multiple=True)
@click.option("--owner", multiple=True)
@click.option("--project", multiple=True)
@click.option("--label", multiple=True)
@click.option("--sweep", type=int)
@click.option("--where", multiple=True, help="A condition, such as 'metric:reward>0.5'.")
@click.option("--sort", help="A column. With `-` before it, the highest first.")
@click.option("--column", multiple=True, help="One more to print, such as setting:optimizer.lr.")
@archived_option
@json_option
def list_runs(as_json: bool, **filters: Any) -> None:
    """List runs, the newest first."""
    header = ["id", "name", "status", "health", "step", "steps", "owner", *filters["column"]]
    echo_list(Api().runs(**filters), header, as_json)


@runs.command()
@run_argument
def show(run: int) -> None:
    """Print a run as JSON."""
    click.echo(json.dumps(Api().run(run), indent=2))


@runs.command()
@run_argument
@click.option("--step", type=int, help="Return as soon as the run has trained this step.")
@timeout_option
def wait(run: int, step: int | None, timeout: float | None) -> None:
    """Wait until a run ends or pauses. Exit with 1 unless it finished, or reached --step."""
    found = Api().wait(run, step, timeout)
    echo_text(f"Run {run} is {found['status']}, at step {found['step']}. {found['reason']}".strip())
    has_succeeded = found["status"] == "finished" if step is None else found["step"] >= step
    sys.exit(0 if has_succeeded else 1)


def _state_command(change: Callable[[Client, int, str], Row], summary: str) -> None:
    @runs.command(change.__name__, help=summary)
    @run_argument
    @reason_option
    def command(run: int, reason: str) -> None:
        reply = change(Api(), run, reason)
        pending = "" if reply["status"] == reply["desired"] else f", on its way to {reply['desired']}"
        click.echo(f"Run {run} is {reply['status']}{pending}.")


_state_command(Client.pause, "Checkpoint a run and free the machine.")
_state_command(Client.resume, "Go on from a paused or failed run's newest checkpoint.")
_state_command(Client.stop, "Checkpoint a run and end it, so that it cannot be resumed.")


@runs.command()
@run_argument
@click.argument("assignments", nargs=-1, required=True, metavar="KEY=VALUE...")
@reason_option
def steer(run: int, assignments: tuple[str, ...], reason: str) -> None:
    """Change lr, kl_coef, entropy_coef, clip.BOUND or source_weights.SOURCE from the next batch on."""
    revision = Api().steer(run, parse_assignments(assignments), reason)
    click.echo(f"Revision {revision['number']} of run {run} is pending.")


@runs.command()
@run_argument
@click.option("--name")
@click.option("--step", type=int, help="Of a checkpoint. With none, the newest.")
@click.option("--new-code", is_flag=True, help="Take the code as it is now, and not the parent's snapshot.")
@code_option
@click.option("--cluster", help="A cluster's name, or `local`. With none, where its parent runs.")
@set_option
def fork(
    run: int,
    name: str | None,
    step: int | None,
    new_code: bool,
    cluster: str | None,
    assignments: tuple[str, ...],
    code_folder: Path | None = None,
) -> None:
    """Queue a new run from a checkpoint, and print its id."""
    api = Api()
    overrides = parse_assignments(assignments)
    if code_folder:
        overrides |= _uploaded(api, code_folder)
    elif new_code:
        if not overrides.get("code.folder") and _has_uploaded_code(api, run):
            raise InputError(
                f"The code of run {run} was uploaded, so the server has none newer. Send it with --code DIR."
            )
        overrides["code.hash"] = None
    click.echo(api.fork(run, name, step, overrides, cluster)["id"])


def _uploaded(api: Api, folder: Path) -> dict[str, str | None]:
    """Uploads a folder's code, and returns the overrides that name it."""
    return {f"code.{key}": value for key, value in upload_code(api, folder).items()}


def _has_uploaded_code(api: Api, run: int) -> bool:
    code = (api.run(run)["spec"] or {}).get("code", {})
    return bool(code.get("hash") and not code.get("folder"))


@runs.command()
@run_argument
@click.argument("cluster")
def move(run: int, cluster: str) -> None:
    """Have a queued, paused or failed run go on on another cluster, or on `local`."""
    Api().post(f"runs/{run}/move/", json={"cluster": cluster})
    click.echo(f"Run {run} will go on on {cluster}.")


@runs.command()
@run_argument
@click.option("--follow", "-f", is_flag=True, help="Go on until the run pauses or ends.")
def log(run: int, follow: bool) -> None:
    """Print a run's log."""
    api = Api()
    after = 0
    while True:
        active = api.run(run)["status"] in UNDER_WAY
        for line in reversed(list(api.each(f"runs/{run}/log/", after=after, page_size=1000))):
            echo_text(f"{line['time'][:19]}Z {line['level']:7} {line['text']}")
            after = line["id"]
        if not (follow and active):
            return
        time.sleep(1)


@runs.command()
@run_argument
@click.option("--step", type=int, help="Of a checkpoint. With none, the newest.")
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The zip file to write.")
def download(run: int, step: int | None, out: Path) -> None:
    """Save a checkpoint's model as a zip of a folder that transformers loads."""
    api = Api()
    step = api.checkpoint_step(run, step)
    api.download(f"runs/{run}/checkpoints/{step}/download/", out)
    click.echo(f"Saved the model of step {step} as {out}.")


@runs.command()
@run_argument
@click.argument("step", type=int)
@reason_option
def rollback(run: int, step: int, reason: str) -> None:
    """Train again from a checkpoint, under today's rules. Later checkpoints are removed."""
    Api().post(f"runs/{run}/rollback/", json={"step": step, "reason": reason})
    click.echo(f"Run {run} is going back to step {step}.")


@runs.command()
@run_argument
@click.argument("step", type=int)
@click.option("--undo", is_flag=True, help="Unpin it.")
def pin(run: int, step: int, undo: bool) -> None:
    """Keep a checkpoint from retention."""
    Api().patch(f"runs/{run}/checkpoints/{step}/", json={"pinned": not undo})
    click.echo(f"The checkpoint of step {step} is {'no longer ' if undo else ''}pinned.")


@runs.command()
@run_argument
@click.option("--source", help="With none, the run's first.")
@code_option
@set_option
def regrade(run: int, source: str | None, assignments: tuple[str, ...], code_folder: Path | None = None) -> None:
    """Grade the stored rollouts with the reward as its file is now, or with --set environment.reward=..."""
    api = Api()
    overrides = parse_assignments(assignments)
    if code_folder:
        overrides |= _uploaded(api, code_folder)
    elif _has_uploaded_code(api, run):
        click.echo(f"The code of run {run} was uploaded. To grade with a newer copy, give --code DIR.", err=True)
    job = api.post(f"runs/{run}/regrades/", json={"source": source, "overrides": overrides})["id"]
    result = wait_for_job(api, job)
    keys = ["step", "task", "old", "new", "change"]
    echo_table(
        [*keys, "text"], [[*(e[key] for key in keys), repr(e["text"][-60:])] for e in result["disagreements"][:20]]
    )
    click.echo(
        ", ".join(f"{count} {change}" for change, count in result["counts"].items()) + f". See {api.url}/jobs/{job}"
    )
