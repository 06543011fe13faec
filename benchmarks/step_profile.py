"""Where a step of versus_trl's work spends its time, with the driver and both engines in this one process."""

import asyncio
import json
import os
import sys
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
from rollhouse.events import Event, Metrics, Phase
from runtime.distributed.variables import KEEP_FREED_MEMORY, YIELDING_THREADS
from runtime.launch.in_process import run_in_process
from runtime.models.hub import download_model
from runtime.spec.loading import apply_overrides, parse_spec

WARM_UP_STEPS = 2
PARTS = {"sampling": "outer_gen", "training": "trainer_ops", "new weights": "update_weights", "step": "step"}
# Those of a run's own engines. They are read as a process starts.
VARIABLES = KEEP_FREED_MEMORY | YIELDING_THREADS | {"OMP_NUM_THREADS": "1"}
KINDS = {
    "matrix products": ("aten::mm", "aten::addmm", "aten::bmm", "mkldnn::_linear"),
    "attention": ("aten::_scaled_dot_product", "aten::sparse_sampled_addmm", "aten::_embedding_bag"),
    "optimizer": ("aten::_fused_adamw_",),
}


def seconds_by_operator(profiler: profile) -> Counter[str]:
    seconds: Any = Counter()
    for event in profiler.events():
        seconds[event.name] += event.self_cpu_time_total / 1e6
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
    if not VARIABLES.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | VARIABLES)
    last, timed = WARM_UP_STEPS + steps, []
    every_thread = torch.profiler._ExperimentalConfig(profile_all_threads=True)
    sampling, training = (
        profile(activities=[ProfilerActivity.CPU], experimental_config=every_thread) for _ in range(2)
    )

    def follow(event: Event) -> None:
        if isinstance(event, Metrics) and "timing_s/step" in event.values:
            timed.append(event.values | {"kernel": psutil.Process().cpu_times().system})
            if event.step == last:
                sampling.start()
            elif event.step > last:
                training.stop()
        elif isinstance(event, Phase) and event.name == "Training" and len(timed) == last and not training.profiler:
            sampling.stop()
            training.start()

    with TemporaryDirectory() as folder:
        spec = parse_spec(apply_overrides(spec_of(WORKLOADS[name], MODEL, Path(folder), last + 1), overrides))
        asyncio.run(run_in_process(spec, download_model(spec.model, lambda *_: None), Path(folder), follow))
    times = {part: median(step[f"timing_s/{tag}"] for step in timed[WARM_UP_STEPS:last]) for part, tag in PARTS.items()}
    show(times | {"in the kernel": (timed[last - 1]["kernel"] - timed[WARM_UP_STEPS - 1]["kernel"]) / steps})
    for engine, profiler in (("sampling", sampling), ("training", training)):
        seconds = seconds_by_operator(profiler)
        kinds: dict[str, Any] = Counter()
        for operator, own in seconds.items():
            kinds[kind_of(operator)] += own
        show({"profiled": engine, **kinds, **dict(seconds.most_common(operators))})


if __name__ == "__main__":
    main()
