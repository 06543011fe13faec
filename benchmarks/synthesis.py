"""Makes code tasks from repositories with no model, grades them, and prints a line of JSON for each repository.

Each task is graded twice by `rollhouse grade`: with its reference solution, and with a reply that does nothing.
"""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

ROLLHOUSE = (sys.executable, "-c", "from controlplane.cli import main; main()")


def rollhouse(*arguments: object) -> str:
    return subprocess.run([*ROLLHOUSE, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def rewards(out: Path, *arguments: object) -> Counter[str]:
    """Counts the rewards that `rollhouse grade` gives, or the causes for which it gives none."""
    lines = rollhouse("grade", out / "run.yaml", *arguments).splitlines()
    return Counter(grade["cause"] or str(grade["reward"]) for grade in map(json.loads, lines))


def measure(repository: Path, out: Path, count: int) -> dict[str, Any]:
    settings = ("--test-command", "python -m pytest", "--count", count, "--model", "builtin:tiny-agent")
    rollhouse("synthesize", "repo", repository, "--out", out, *settings)
    progress = json.loads((out / "progress.json").read_bytes())
    tasks = [json.loads(line) for line in (out / "tasks.jsonl").read_bytes().splitlines()]
    nothing = out / "nothing.jsonl"
    nothing.write_text("".join(json.dumps({"task": task["id"], "reply": "Done."}) + "\n" for task in tasks))
    return {
        "repository": repository.name,
        "seconds": progress["seconds"],
        "tasks": len(tasks),
        "funnel": progress["funnel"],
        "split_groups": sorted(Counter(task["split_group"] for task in tasks).values(), reverse=True),
        "rewards_of_references": rewards(out, "--references"),
        "rewards_of_nothing": rewards(out, "--replies", nothing),
    }


@click.command(help=__doc__)
@click.argument("repositories", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new folder for the datasets.")
@click.option("--count", default=50, show_default=True, help="Tasks from each repository.")
def main(repositories: tuple[Path, ...], out: Path, count: int) -> None:
    for repository in repositories:
        click.echo(json.dumps(measure(repository, out / repository.name, count)))


if __name__ == "__main__":
    main()
