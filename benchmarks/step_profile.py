"""Where a step of versus_trl's work spends its time, with the driver and both engines in this one process."""

import asyncio
import json
import os
from collections import Counter
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import click
import psutil
import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.contenders import spec_of
from benchmarks.measuring import show
from benchmarks.workloads import MODEL, WORKLOADS
from rollhouse.events import Event, Metrics
from runtime.launch.in_process import run_in_process
from runtime.models.hub import download_model
from runtime.spec.loading import apply_overrides, parse_spec

WARM_UP_STEPS = 1
PARTS = {"sampling": "outer_gen", "training": "trainer_ops", "new weights": "update_weights", "step": "step"}
OPTIMIZER = "aten::_fused_adamw_"
KINDS = {
    "matrix products": ("aten::mm", "aten::addmm", "aten::bmm", "mkldnn::_linear"),
    "attention": ("aten::_scaled_dot_product",),
    "optimizer": (OPTIMIZER,),
}


def seconds_by_operator(profiler: profile) -> dict[str, Counter[str]]:
    """Of each engine, which has a thread of its own. The trainer's is the one that runs the optimizer."""
    events = profiler.events()
    trainer = next(event.thread for event in events if event.name == OPTIMIZER)
    seconds: dict[str, Any] = {"sampling": Counter(), "training": Counter()}
    for event in events:
        seconds["training" if event.thread == trainer else "sampling"][event.name] += event.self_cpu_time_total / 1e6
    return seconds


def kind_of(operator: str) -> str:
    return next((kind for kind, names in KINDS.items() if operator.startswith(names)), "other operators")


@click.command()
@click.option("--workload", "name", type=click.Choice(["long-prompts", "long-answers"]), default="long-prompts")
@click.option("--steps", default=3, help="Timed steps. One more then runs under the profiler.")
@click.option("--threads", default=os.cpu_count())
@click.option("--operators", default=0, help="How many of each engine's slowest operators to list.")
@click.option("--overrides", default="{}", type=json.loads, help="Changes to the spec.")
def main(name: str, steps: int, threads: int, operators: int, overrides: dict[str, Any]) -> None:
    os.environ["ROLLHOUSE_THREADS"] = str(threads)
    last, timed = WARM_UP_STEPS + steps, []
    every_thread = torch.profiler._ExperimentalConfig(profile_all_threads=True)
    profiler = profile(activities=[ProfilerActivity.CPU], experimental_config=every_thread)

    def follow(event: Event) -> None:
        if isinstance(event, Metrics) and "timing_s/step" in event.values:
            timed.append(event.values | {"kernel": psutil.Process().cpu_times().system})
            if event.step == last:
                profiler.start()
            elif event.step > last:
                profiler.stop()

    with TemporaryDirectory() as folder:
        spec = parse_spec(apply_overrides(spec_of(WORKLOADS[name], MODEL, Path(folder), last + 1), overrides))
        asyncio.run(run_in_process(spec, download_model(spec.model, lambda *_: None), Path(folder), follow))
    times = {part: median(step[f"timing_s/{tag}"] for step in timed[WARM_UP_STEPS:last]) for part, tag in PARTS.items()}
    show(times | {"in the kernel": (timed[last - 1]["kernel"] - timed[WARM_UP_STEPS - 1]["kernel"]) / steps})
    for engine, seconds in seconds_by_operator(profiler).items():
        kinds: dict[str, Any] = Counter()
        for operator, own in seconds.items():
            kinds[kind_of(operator)] += own
        show({"profiled": engine, **kinds, **dict(seconds.most_common(operators))})


if __name__ == "__main__":
    main()
