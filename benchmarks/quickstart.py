"""Runs the quickstart through the whole product, once for each seed, and prints a line of JSON for each."""

import json
import time
from collections.abc import Callable

import click

from benchmarks.measuring import gigabytes
from tests.e2e.stack import Stack

TAG = "eval/word-problems/avg@n"
SAMPLE_SECONDS = 2
# Gives a run's further settings, once the server is up.
Overrides = Callable[[Stack], dict[str, object]]


def no_overrides(stack: Stack) -> dict[str, object]:
    return {}


def measure(
    seed: int, preset: str = "quickstart", tag: str = TAG, overrides: Overrides = no_overrides
) -> dict[str, object]:
    started, peak = time.monotonic(), 0.0
    with Stack() as stack:
        run = stack.post("runs/", name=preset, preset=preset, overrides={"seed": seed, **overrides(stack)})
        while run["status"] in ("queued", "starting", "running"):
            time.sleep(SAMPLE_SECONDS)
            peak = max(peak, gigabytes(stack.processes()))
            run = stack.get(f"runs/{run['id']}/")
        minutes = (time.monotonic() - started) / 60
        scores = stack.get(f"runs/{run['id']}/series/", tag=tag)["series"][tag]
    return {
        "seed": seed,
        "status": run["status"],
        "steps": run["step"],
        "held_out": {step: round(score, 3) for step, score in zip(scores["steps"], scores["values"], strict=True)},
        "minutes": round(minutes, 1),
        "peak_gb": round(peak, 2),
    }


@click.command()
@click.argument("seeds", nargs=-1, type=int)
def main(seeds: tuple[int, ...]) -> None:
    for seed in seeds or (0, 1, 2):
        click.echo(json.dumps(measure(seed)))


if __name__ == "__main__":
    main()
