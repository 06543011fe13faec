"""Calls `rollhouse synthesize repo` with the fewest reruns, and reads and grades what it wrote."""

import json

from click.testing import CliRunner

from controlplane.cli import main

QUICKLY = ("--test-command", "python -m pytest", "--reruns", "1", "--mutants", "1")


def rollhouse(*arguments, exit_code=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == exit_code, done.output
    return done.output


def synthesize(repository, out, *more, exit_code=0):
    return rollhouse("synthesize", "repo", repository, "--out", out, *QUICKLY, *more, exit_code=exit_code)


def lines(out, name="tasks"):
    return [json.loads(line) for line in (out / f"{name}.jsonl").read_text().splitlines()]


def rewards(out, *arguments):
    said = rollhouse("grade", out / "run.yaml", "--set", "model=builtin:tiny-agent", *arguments)
    return [json.loads(line)["reward"] for line in said.splitlines() if line.startswith("{")]
