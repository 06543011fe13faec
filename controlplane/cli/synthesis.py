"""The `rollhouse synthesize` commands, which make a dataset and a spec to train on it, with no server."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from filelock import FileLock, Timeout

from controlplane.cli.client import echo_text
from controlplane.cli.jobs import run_here
from runtime.errors import InputError
from runtime.spec.base import validate
from runtime.spec.yaml_text import dump_yaml

if TYPE_CHECKING:
    from controlplane.cli.local_run import LocalRun
    from runtime.synthesis.options import SynthesisOptions

Options = TypeVar("Options", bound="SynthesisOptions")
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPEC = "run.yaml"
LOCK = ".lock"


@click.group()
def synthesize() -> None:
    """Make verified tasks. To go on with one of these commands after it was stopped, run it again."""


def synthesis_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that all of these commands share."""
    folder = click.Path(file_okay=False, resolve_path=True, path_type=Path)
    for option in (
        click.option("--tokens", type=int, help="A budget for what models read and write."),
        click.option("--minutes", type=float, help="A budget of time, after which it keeps what it has."),
        click.option("--at-once", type=int, help="Candidates at a time. 2 by default."),
        click.option("--licence", "--license", help="What each task records as its licence."),
        click.option("--held-out", type=float, help="The share of the tasks to keep for evaluation. 0.1 by default."),
        click.option("--model", default=DEFAULT_MODEL, show_default=True, help=f"The model that {SPEC} trains."),
        click.option("--seed", type=int, help="Decides which candidates are tried."),
        click.option("--count", type=int, help="How many tasks to make. 40 by default."),
        click.option("--out", required=True, type=folder, help="A new folder, or that of an earlier attempt."),
    ):
        command = option(command)
    return command


@synthesize.command()
@click.argument("path", type=click.Path(exists=True, file_okay=False, resolve_path=True))
@click.option("--test-command", required=True, help="Runs the tests in a sandbox, such as 'python -m pytest'.")
@synthesis_options
@click.option("--setup-command", help="Runs first in each sandbox.")
@click.option("--image", help="A container image with the project's dependencies.")
@click.option(
    "--mount", "mounts", multiple=True, help="A folder to show in the sandbox, such as a virtual environment."
)
@click.option("--timeout", type=float, help="Seconds for one run of the tests. 120 by default.")
@click.option("--route", "routes", multiple=True, help="planted, removed, history, joined or request. All by default.")
@click.option("--reruns", type=int, help="Of the tests, before and after the reference solution. 8 by default.")
@click.option("--mutants", type=int, help="The most damaged copies of each reference solution. 8 by default.")
@click.option("--judge", help="A model that ROLLHOUSE_JUDGES names, to write statements and to hunt for leaks.")
@click.option("--request", "requests", multiple=True, help="A change that you want. The model writes its tests.")
@click.option(
    "--specification",
    "specifications",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A UTF-8 text file with one long request.",
)
def repo(out: Path, model: str, requests: tuple[str, ...], specifications: tuple[Path, ...], **given: Any) -> None:
    """Make code tasks from the Python repository at PATH. It needs no model."""
    from runtime.synthesis.code.options import RepositoryOptions

    given["requests"] = (*requests, *map(read_text, specifications))
    make_dataset(read_options(RepositoryOptions, given), out, model)


def read_options(kind: type[Options], given: dict[str, Any]) -> Options:
    """Returns a job's options, with its own default for each flag that was not given."""
    return validate(kind, {name: value for name, value in given.items() if value not in (None, ())})


def read_text(file: Path) -> str:
    """Returns the text of a user's file."""
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def make_dataset(options: "SynthesisOptions", out: Path, model: str, run: "LocalRun | None" = None) -> None:
    """Does a job in `out`, writes a spec that trains on its tasks, and prints its funnel. It may work from a `run`."""
    from runtime.synthesis.output import TASKS

    with working_in(out):
        result = run_here(run.spec if run else None, options, out, code=run.folder / "code" if run else out)
    # The user may have edited it since an earlier attempt.
    if not (out / SPEC).exists():
        spec = _spec(result["source"], options.held_out, out, model) | (_settings_of(run) if run else {})
        (out / SPEC).write_text(dump_yaml(spec), "utf-8")
    print_funnel(result)
    click.echo(f"Wrote {result['tasks']} tasks to {out / TASKS}.jsonl. To train: rollhouse train {out / SPEC}")


@contextmanager
def working_in(out: Path) -> Iterator[None]:
    """Holds a job's folder for this command alone. It must be empty, or be that of an earlier attempt."""
    from runtime.synthesis.journal import JOURNAL

    if any(path.name != LOCK for path in out.glob("*")) and not (out / JOURNAL).is_dir():
        raise InputError(f"{out} already holds other files. Give --out a new folder.")
    (out / JOURNAL).mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(out / LOCK, timeout=0):
            yield
    except Timeout:
        raise InputError(f"Another command is making tasks in {out}. Wait for it, or stop it.") from None


def _spec(source: dict[str, Any], held_out: float, out: Path, model: str) -> dict[str, Any]:
    from runtime.synthesis.output import FILES, TASKS

    data = {"path": f"{TASKS}.jsonl", "held_out": held_out}
    environment = source["environment"] | ({"folder": FILES} if (out / FILES).is_dir() else {})
    return {"model": model, "sources": [{"data": data, **source, "environment": environment}]}


def _settings_of(run: "LocalRun") -> dict[str, Any]:
    """Returns those of a run's settings that its dialogues need: its model, its context and its tools' folder."""
    spec = run.spec
    model = spec.model.model_dump(mode="json", exclude_defaults=True)
    code = {"code": {"folder": spec.code.folder}} if spec.code.folder else {}
    return {"model": model, "sampling": {"max_context": spec.sampling.max_context}, **code}


def print_funnel(result: dict[str, Any]) -> None:
    """Prints what a job kept and dropped, and its notes."""
    for route, tally in result["funnel"].items():
        click.echo(f"{route}: kept {tally['kept']} of {tally['tried']} ({tally['kept'] / tally['tried']:.0%})")
        for reason, count in tally["dropped"].items():
            click.echo(f"    {count} dropped: {reason}")
    for note in result["notes"]:
        echo_text(note)
    if limit := result["stopped_by"]:
        click.echo(f"The budget ran out. To make more, run it again with a larger --{limit}.")
