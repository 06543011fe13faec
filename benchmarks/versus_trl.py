"""Rollhouse, through its server, against TRL's GRPOTrainer on the same work, with their steps taken in turn."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

import click

from benchmarks.arithmetic import operations_a_second, operations_of_a_step
from benchmarks.contenders import Rollhouse, Step, TrlFailed, open_rollhouse, open_trl
from benchmarks.measuring import cpu_name, show, spread
from benchmarks.workloads import MODEL, ROLLOUTS, WORKLOADS, Workload

TRL_SETTINGS: list[dict[str, Any]] = [
    {"per_device_train_batch_size": 2},
    {"per_device_train_batch_size": 4},
    {"per_device_train_batch_size": 8},
    {"per_device_train_batch_size": 16},
    {"per_device_train_batch_size": 4, "cache_implementation": "static"},
    {"per_device_train_batch_size": 4, "torch_compile": True},
    {
        "per_device_train_batch_size": 4,
        "use_transformers_continuous_batching": True,
        # Left to itself, it takes most of the machine's memory for its cache.
        "transformers_continuous_batching_config": {"num_blocks": 256, "page_size": 32, "max_batch_tokens": 512},
    },
]


def model_for(workload: Workload, tool_model: Path) -> str:
    """Returns the workload's model. The one that calls a tool is taught first, unless its folder exists."""
    if workload.turns == 1:
        return MODEL
    if not tool_model.exists():
        from benchmarks.tool_model import teach  # It needs TRL in this Python.

        teach(tool_model)
    return str(tool_model.resolve())


def fastest_setting(python: str, workload: str, model: str, choices: list[dict[str, Any]]) -> dict[str, Any]:
    """Times TRL's second step with each of the settings, and returns the fastest."""
    if len(choices) == 1:
        return choices[0]
    timed = []
    for settings in choices:
        try:
            with open_trl(python, workload, model, settings) as trl:
                trl.step()
                step = trl.step()
        except TrlFailed as error:
            show({"trl_settings": settings, "failed": str(error)})
        else:
            show({"trl_settings": settings, **step})
            timed.append((step["seconds"], settings))
    if not timed:
        raise click.ClickException("TRL ran with none of its settings.")
    return min(timed, key=lambda pair: pair[0])[1]


def step_beside_a_busy_process(rollhouse: Rollhouse) -> Step:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return rollhouse.step()
        finally:
            busy.kill()


def medians(steps: list[Step]) -> Step:
    return {name: median(step[name] for step in steps) for name in steps[0]}


def show_ratio(name: str, ratios: list[float]) -> None:
    show({name: median(ratios), "spread": spread(ratios)})


def report(workload: Workload, ours: list[Step], theirs: list[Step], rates: list[float]) -> None:
    """Prints the medians of both trainers, and each ratio as the median over the pairs of steps."""
    for name, steps in (("Rollhouse", ours), ("TRL", theirs)):
        peak = max(step["peak_gb"] for step in steps)
        show(
            {"trainer": name, **medians(steps), "spread": spread([step["seconds"] for step in steps]), "peak_gb": peak}
        )
    show_ratio("speedup", [their["seconds"] / our["seconds"] for our, their in zip(ours, theirs, strict=True)])
    show({"memory_share": ours[-1]["peak_gb"] / theirs[-1]["peak_gb"]})
    show_ratio("control_plane_percent", [100 * step["control_share"] for step in ours])

    # Other work can only slow a product down, so the best rate of all the rounds is the machine's own.
    show({"best_gflops": max(rates) / 1e9, "spread": spread([rate / 1e9 for rate in rates])})
    if workload.turns == 1:  # Rollouts that write the same tool call share its work, which is not counted here.
        rollouts = workload.prompts * ROLLOUTS
        least = [operations_of_a_step(s["computed_tokens"], rollouts * s["new_tokens"]) / max(rates) for s in ours]
        show({"arithmetic_seconds": median(least)})
        show_ratio("times_the_arithmetic", [step["seconds"] / it for step, it in zip(ours, least, strict=True)])


@click.command()
@click.option("--workload", "name", type=click.Choice(list(WORKLOADS)), default="long-prompts")
@click.option("--steps", default=5, help="Timed steps of each, after one that warms it up.")
@click.option("--busy-steps", default=0, help="Further steps of Rollhouse, beside a process that keeps one core busy.")
@click.option("--threads", default=os.cpu_count())
@click.option("--trl-python", default=sys.executable, help="A Python that has TRL.")
@click.option("--trl", "given", multiple=True, type=json.loads, help="Settings to try, in place of the usual ones.")
@click.option("--overrides", default="{}", type=json.loads, help="Changes to Rollhouse's spec.")
@click.option("--tool-model", default="out/tool-model", type=Path, help="Where the model of `tools` is kept.")
def main(
    name: str,
    steps: int,
    busy_steps: int,
    threads: int,
    trl_python: str,
    given: tuple[dict[str, Any], ...],
    overrides: dict[str, Any],
    tool_model: Path,
) -> None:
    os.environ["ROLLHOUSE_THREADS"] = str(threads)
    model = model_for(WORKLOADS[name], tool_model)
    settings = fastest_setting(trl_python, name, model, list(given) or TRL_SETTINGS)
    show({"workload": name, "cpu": cpu_name(), "threads": threads, "trl_settings": settings})
    ours, theirs, rates = [], [], []
    with open_rollhouse(name, model, overrides) as rollhouse:
        rollhouse.step()
        with open_trl(trl_python, name, model, settings) as trl:
            trl.step()
            for _ in range(steps):
                ours.append(rollhouse.step())
                theirs.append(trl.step())
                rates.append(operations_a_second(threads))
        report(WORKLOADS[name], ours, theirs, rates)
        if busy_steps:
            alone = medians(ours)["seconds"]
            beside = [step_beside_a_busy_process(rollhouse)["seconds"] / alone for _ in range(busy_steps)]
            show_ratio("slowdown_beside_a_busy_process", beside)


if __name__ == "__main__":
    main()
