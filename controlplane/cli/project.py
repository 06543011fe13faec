"""The `rollhouse init` and `rollhouse try` commands, which write a first project and try out a spec."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from click.core import ParameterSource

from controlplane.cli.client import echo_text
from controlplane.cli.jobs import run_here
from controlplane.cli.options import set_option
from runtime.conversion.convert import convert_file
from runtime.errors import InputError
from runtime.spec.base import validate
from runtime.spec.loading import dump_yaml, load_preset, load_spec, parse_assignments, split_assignments

STARTER = Path(__file__).parent / "starter"
MOST_ROWS = 1200


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--preset", default="quickstart", show_default=True, help="Whose model, tasks and settings to start from."
)
@click.option(
    "--from",
    "old_file",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="A verl launch script, or a YAML config of verl or TRL, to convert. It is parsed, and never run.",
)
@click.option(
    "--with",
    "assignments",
    metavar="NAME=VALUE",
    multiple=True,
    help="For --from: a variable of the script, or a setting by its old name, as you gave it at launch.",
)
def init(folder: Path, preset: str, old_file: Path | None = None, assignments: tuple[str, ...] = ()) -> None:
    """Write a small working project: run.yaml, its data, and a reward.py. Or convert a config of verl or TRL."""
    if old_file is None and assignments:
        raise InputError("--with adds to the config that --from names. Give that too, or leave --with out.")
    if old_file and click.get_current_context().get_parameter_source("preset") is not ParameterSource.DEFAULT:
        raise InputError("Start from --preset or from --from, not both.")
    if old_file is None:
        _write_project(folder, _starter_files(preset))
        return
    conversion = convert_file(old_file, split_assignments(assignments))
    _write_project(folder, {"run.yaml": conversion.as_yaml()}, report=conversion.report.lines())


def _starter_files(preset: str) -> dict[str, str]:
    from runtime.tasks.builtin import builtin_tasks

    values = load_preset(preset)
    files = {"reward.py": (STARTER / "reward.py").read_text()}
    for source in values["sources"]:
        name = "data.jsonl" if len(values["sources"]) == 1 else f"{source['name']}.jsonl"
        tasks = list(builtin_tasks(source["data"].pop("builtin")))[:MOST_ROWS]
        files[name] = "".join(f"{json.dumps({'id': task.id, **task.columns})}\n" for task in tasks)
        source["data"] = {"path": name, **source["data"]}
        source["environment"] = {"reward": "reward.py:compute_score"}
    files["run.yaml"] = (
        f"# Paths start from this folder. docs/reference/spec.md lists every setting.\n{dump_yaml(values)}"
    )
    return files


def _write_project(folder: Path, files: dict[str, str], report: Sequence[str] = ()) -> None:
    """Writes new files into a folder, and prints the report on them and what to do next."""
    if taken := [name for name in files if (folder / name).exists()]:
        raise InputError(f"{folder} already has {', '.join(taken)}, so nothing was written. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    if report:
        click.echo("\n".join([*report, ""]))
    click.echo(f"Wrote {', '.join(files)} in {folder}. Next:\n")
    spec = folder / "run.yaml"
    click.echo(f"  rollhouse check {spec}\n  rollhouse try {spec}\n  rollhouse train {spec} --out {folder / 'out'}")


@click.command("try")
@click.argument("spec_name", metavar="SPEC")
@click.option("--tasks", type=int, default=2, show_default=True, help="From each source.")
@click.option("--rollouts", type=int, default=2, show_default=True, help="Of each task.")
@set_option
def try_spec(spec_name: str, tasks: int, rollouts: int, assignments: tuple[str, ...]) -> None:
    """Run a few rollouts with no training and no server. Exits with 1 if any could not be graded."""
    from runtime.jobs.trial import TrialOptions

    spec = load_spec(spec_name, parse_assignments(assignments))
    with TemporaryDirectory() as scratch:
        options = validate(TrialOptions, {"tasks": tasks, "rollouts": rollouts})
        result = run_here(spec, options, Path(scratch), code=Path(scratch))
    for task in result["tasks"]:
        _echo_task(task)
    for warning in result["warnings"]:
        echo_text(f"\nWarning: {warning}", err=True)
    rewards = [rollout["reward"] for task in result["tasks"] for rollout in task["rollouts"]]
    click.echo(f"\n{len(rewards) - rewards.count(None)} of {len(rewards)} rollouts were graded.")
    raise SystemExit(None in rewards)


def _echo_task(task: dict[str, Any]) -> None:
    click.secho(f"\n{'=' * min(shutil.get_terminal_size().columns, 100)}", dim=True)
    echo_text(
        f"Task {task['task']} of {task['source']}. Its answer: {task['answer']}\n\nThe model sees:\n{task['prompt']}"
    )
    for number, rollout in enumerate(task["rollouts"], 1):
        click.secho(f"\nRollout {number}", bold=True)
        for turn in rollout["turns"]:
            echo_text(f"  {turn['role']}: {turn['content']}")
        notes = [rollout["stop_reason"], *(f"{name} {value:g}" for name, value in rollout["parts"].items())]
        notes += [f"hit by {name}" for name, hit in rollout["hits"].items() if hit]
        notes += [f"the rule of {name} failed: {error}" for name, error in rollout["rule_errors"].items()]
        reward = f"invalid: {rollout['cause']}" if rollout["reward"] is None else f"{rollout['reward']:g}"
        echo_text(f"  reward {reward} ({'; '.join(notes)})\n{rollout['traceback']}".rstrip())
