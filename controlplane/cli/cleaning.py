"""The `rollhouse synthesize clean` command, which takes the leaks out of a spec's tasks with no server."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from controlplane.cli.client import echo_text
from controlplane.cli.jobs import run_here
from controlplane.cli.options import set_option
from controlplane.cli.synthesis import SPEC, print_funnel, read_options, working_in
from runtime.errors import InputError
from runtime.spec.loading import load_task_spec, parse_assignments, read_values
from runtime.spec.tasks import TaskSpec
from runtime.spec.yaml_text import dump_yaml

if TYPE_CHECKING:
    from runtime.synthesis.cleaning.rounds import Cleaned

FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.command()
@click.argument("spec_name", metavar="SPEC")
@click.option("--out", required=True, type=FOLDER, help="A new folder, or that of an earlier attempt.")
@click.option("--source", help="With none, the spec's first.")
@click.option("--rounds", type=int, help="How often a task may be cleaned. 4 by default.")
@click.option("--reruns", type=int, help="Of the tests, before and after the reference solution. 8 by default.")
@click.option("--judge", help="One that ROLLHOUSE_JUDGES names, to hunt for leaks that no script knows of.")
@click.option("--tool-turns", type=int, help="For which the judge may use a shell. 12 by default.")
@click.option("--count", type=int, help="Stop when so many tasks are kept.")
@click.option("--at-once", type=int, help="Tasks at a time. 2 by default.")
@click.option("--minutes", type=float, help="A budget of time, after which it keeps what it has.")
@click.option("--tokens", type=int, help="A budget for what the judge reads and writes.")
@set_option
def clean(spec_name: str, out: Path, source: str | None, assignments: tuple[str, ...], **given: Any) -> None:
    """Probe a spec's tasks for leaks, clean them, and probe again until nothing is found."""
    from runtime.jobs.settings import choose_source
    from runtime.synthesis.cleaning.options import CleaningOptions
    from runtime.synthesis.output import TASKS

    options = read_options(CleaningOptions, given)
    overrides = parse_assignments(assignments)
    spec = load_task_spec(spec_name, overrides)
    chosen = choose_source(spec, source)
    if chosen.data.dataset:
        raise InputError(f"The dataset '{chosen.data.dataset}' lives on a server. Press Clean on its page there.")
    with working_in(out), TemporaryDirectory() as code:
        result = run_here(TaskSpec(sources=[chosen], code=spec.code), options, out, code=Path(code))
    # The user may have edited it since an earlier attempt.
    if not (out / SPEC).exists():
        values, _ = read_values(spec_name, overrides)
        _point_to(f"{TASKS}.jsonl", values, spec, spec.sources.index(chosen))
        (out / SPEC).write_text(dump_yaml(values), "utf-8")
    for one in result["examples"]:
        _print_rounds(one)
    print_funnel(result)
    click.echo(
        f"Wrote {result['tasks']} of the {result['of']} tasks to {out / TASKS}.jsonl, {result['cleaned']} of them "
        f"with new clean-up steps. To train: rollhouse train {out / SPEC}"
    )


def _point_to(file: str, values: dict[str, Any], spec: TaskSpec, place: int) -> None:
    """Changes a spec's values so that one source reads this file, and so that they hold in another folder."""
    source = values["sources"][place]
    same = {key: value for key, value in source["data"].items() if key in ("columns", "template", "held_out")}
    values["sources"][place] = source | {"name": spec.sources[place].name, "data": {"path": file, **same}}
    if spec.code.folder:
        values["code"] = (values.get("code") or {}) | {"folder": spec.code.folder}


def _print_rounds(cleaned: "Cleaned") -> None:
    echo_text(cleaned["task"])
    for number, one in enumerate(cleaned["rounds"], 1):
        for line in one["found"]:
            echo_text(f"    Probe {number}: {line}")
        echo_text(f"    Cleaned: {'; '.join(one['steps'])}")
    click.echo(f"    Probe {len(cleaned['rounds']) + 1}: no leak.")
