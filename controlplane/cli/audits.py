"""The `rollhouse audit` and `rollhouse rubrics` commands, which study a spec's tasks with no server."""

import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from controlplane.cli.client import echo_text
from controlplane.cli.jobs import run_here
from controlplane.cli.options import set_option
from runtime.errors import InputError
from runtime.spec import RunSpec, parse_spec
from runtime.spec.base import validate
from runtime.spec.loading import load_spec, load_task_spec, parse_assignments
from runtime.spec.tasks import TaskSpec

if TYPE_CHECKING:
    from runtime.jobs.study import StudyOptions


def study_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the argument and the options that `audit` and `rubrics` share."""
    for option in (
        click.argument("spec_name", metavar="SPEC"),
        click.option("--source", help="With none, the spec's first."),
        click.option("--judge", help="One that ROLLHOUSE_JUDGES names."),
        click.option("--max-tasks", type=int),
        click.option("--at-once", type=int, help="Tasks at a time."),
        click.option("--tool-turns", type=int, help="For which the judge may use a shell."),
        set_option,
    ):
        command = option(command)
    return command


@click.command()
@study_options
@click.option("--reruns", type=int, help="Of the tests, before and after the reference solution. 8 by default.")
@click.option("--mutants", type=int, help="The most damaged copies of each reference patch. 8 by default.")
@click.option("--rollouts", type=int, help="Of each task, 4 by default. With 0, no model is loaded.")
@click.option("--judgements", type=int, help="How often the same work is marked, to find a rubric's ambiguous items.")
@click.option("--second-judge", help="One that ROLLHOUSE_JUDGES names, for the agreement between judges.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="A folder for every task's record.")
def audit(spec_name: str, source: str | None, assignments: tuple[str, ...], out: Path | None, **given: Any) -> None:
    """Look for leaked answers, flaky tests and wrong verdicts in a spec's tasks. Exits with 1 if it finds any."""
    from runtime.jobs.audit import AuditOptions
    from runtime.jobs.auditing.agreement import describe_agreement
    from runtime.jobs.auditing.findings import KINDS, PARTS

    options = validate(AuditOptions, {key: value for key, value in given.items() if value is not None})
    if options.rollouts:
        result = _run(_one_source(spec_name, source, assignments), options, out)
    else:
        result = _run(_tasks_of_one_source(spec_name, source, assignments), options, out)
    for finding in result["findings"]:
        echo_text(f"\n{KINDS[finding['kind']].title}: {finding['task']}. {finding['summary']}")
        echo_text("\n".join(f"    {line}" for line in finding["evidence"].splitlines()))
    click.echo()
    for part, title in PARTS.items():
        ran = result["parts"].get(part)
        if not ran:
            click.echo(f"{title}: not run")
            continue
        click.echo(f"{title}: {ran['checked']} of {result['tasks']} tasks")
        for cause, count in ran["unchecked"].items():
            echo_text(f"    {count} not checked: {cause}")
    for rate, count in result["pass_rates"]:
        click.echo(f"    {count} with a pass rate of {rate:.0%}")
    for sentence in describe_agreement(result["agreement"]):
        click.echo(f"    {sentence}")
    click.echo(f"\nOf {result['tasks']} tasks, {result['flagged']} have findings and {result['clear']} are clear.")
    raise SystemExit(result["flagged"] > 0)


@click.command()
@study_options
@click.option("--rollouts", type=int, help="Of each task. 8 by default.")
@click.option("--min-pass-rate", type=float, help="Harder tasks get none. 0.75 by default.")
@click.option("--rewrite", is_flag=True, help="Also replace the rubrics that tasks have.")
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="A new JSONL file.")
def rubrics(spec_name: str, source: str | None, assignments: tuple[str, ...], out: Path, **given: Any) -> None:
    """Have a judge write GRS rubrics for a spec's easy tasks, and write its rows again with a `rubrics` column."""
    from runtime.jobs.request import JobFolder
    from runtime.jobs.rubrics import RubricOptions
    from runtime.media.store import MediaStore
    from runtime.rules.rubrics import COLUMN
    from runtime.tasks.media.exporting import row_of
    from runtime.tasks.store import load_tasks

    options = validate(RubricOptions, {key: value for key, value in given.items() if value is not None})
    spec = _one_source(spec_name, source, assignments)
    if out.exists() or not out.parent.is_dir():
        raise InputError(f"{out} must be a new file, in a folder that exists.")
    if spec.sources[0].data.is_made_at_launch:
        raise InputError(
            "These tasks are made by a function or an environment. Write them to a file with "
            "`rollhouse datasets rows`, and give that as data.path."
        )
    with TemporaryDirectory() as scratch, TemporaryDirectory() as kept:
        media = MediaStore(kept)
        tasks = load_tasks(spec.sources[0].data.model_copy(update={"held_out": 0}), keep=media.put).train
        result = _run(spec, options, Path(scratch))
        written = {entry["task"]: {COLUMN: entry[COLUMN]} for entry in JobFolder(scratch).read_lines("rubrics")}
        with out.open("w") as file:
            for task in tasks:
                print(json.dumps(row_of(task, media) | written.get(task.id, {}), default=str), file=file)
    for cause, count in result["causes"].items():
        echo_text(f"{count} failed: {cause}", err=True)
    click.echo(f"Wrote {out}, with new rubrics for {result['written']} tasks. {result['too_hard']} were too hard.")


def _one_source(spec_name: str, source: str | None, assignments: tuple[str, ...]) -> RunSpec:
    from runtime.jobs.settings import for_one_source

    spec = load_spec(spec_name, parse_assignments(assignments))
    return parse_spec(for_one_source(spec, source, {"penalties": []}))


def _tasks_of_one_source(spec_name: str, source: str | None, assignments: tuple[str, ...]) -> TaskSpec:
    from runtime.jobs.settings import choose_source

    spec = load_task_spec(spec_name, parse_assignments(assignments))
    return TaskSpec(sources=[choose_source(spec, source)], code=spec.code)


def _run(spec: RunSpec | TaskSpec, options: "StudyOptions", out: Path | None) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        return run_here(spec, options, (out or Path(scratch)).resolve(), code=Path(scratch))
