"""Trains a tiny MoE on real SGLang and real Megatron. Run it under scripts/without-network.sh."""

import json
import time
from statistics import fmean

import click

from tests.engines.closed_loop import LARGEST_MISMATCH, MEGATRON, REWARD, closed_loop, series

WINDOW = 10


@click.command()
@click.option("--steps", default=60)
@click.option("--seed", default=0)
@click.option("--trainer", type=click.Choice(["megatron", "torch"]), default="megatron")
def main(steps: int, seed: int, trainer: str) -> None:
    started = time.monotonic()
    with closed_loop(steps, seed, MEGATRON if trainer == "megatron" else {}) as (stack, run):
        ended = stack.wait_for_run(run, lambda now: now["status"] in ("finished", "paused"), 3600)
        rewards = series(stack, run, REWARD)
        result = {
            "status": ended["status"],
            "steps": ended["step"],
            "mean_reward": [round(fmean(rewards[at : at + WINDOW]), 3) for at in range(0, len(rewards), WINDOW)],
            "largest_mismatch": max(series(stack, run, LARGEST_MISMATCH)),
            "step_seconds": round(fmean(series(stack, run, "timing_s/step")), 2),
            "update_seconds": round(fmean(series(stack, run, "timing_s/update_weights")), 3),
            "minutes": round((time.monotonic() - started) / 60, 1),
        }
    click.echo(json.dumps(result))


if __name__ == "__main__":
    main()
