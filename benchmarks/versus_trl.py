"""Rollhouse, through its server, against TRL's GRPOTrainer on the same work. Needs `pip install trl`."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import click
import psutil

from benchmarks import workloads
from benchmarks.arithmetic import least_seconds
from benchmarks.workloads import LEARNING_RATE, MODEL, PROMPTS, ROLLOUTS, WORKLOADS, Workload
from tests.e2e.stack import Stack

# Reading a large process's pages takes CPU from it, so memory is sampled only during the steps that are not timed.
WARM_UP_STEPS, SAMPLE_SECONDS = 3, 0.1
TRL_SETTINGS: list[dict[str, Any]] = [
    {"per_device_train_batch_size": 32},
    {"per_device_train_batch_size": 8},
    {"per_device_train_batch_size": 4},
    {"per_device_train_batch_size": 8, "cache_implementation": "static"},
    {
        "per_device_train_batch_size": 8,
        "use_transformers_continuous_batching": True,
        # Left to itself, it takes most of the machine's memory for its cache.
        "transformers_continuous_batching_config": {"num_blocks": 256, "page_size": 32, "max_batch_tokens": 512},
    },
]


def gigabytes(processes: Iterable[psutil.Process]) -> float:
    """Proportional set size, so that pages which processes share are counted once."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e9


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])  # With its children that have ended.
    return total


def measure_trl(python: str, name: str, steps: int, settings: dict[str, Any]) -> dict[str, Any]:
    command, peak = [python, "-m", "benchmarks.trl_steps", name, str(steps + 1), json.dumps(settings)], 0
    with TemporaryFile("w+") as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        if not shutil.which("nvidia-smi"):  # CUDA reserves far more than it uses.
            # Settings that do not fit then fail, and leave the machine alive.
            process.rlimit(psutil.RLIMIT_DATA, (int(0.85 * psutil.virtual_memory().available),) * 2)
        while process.poll() is None:
            # It is one process, whose resident size costs nothing to read.
            peak = max(peak, process.memory_info().rss)
            time.sleep(SAMPLE_SECONDS)
        output.seek(0)
        last_line = output.read().strip().rpartition("\n")[2]
    if process.returncode:
        return {"settings": settings, "failed": last_line[:300]}
    result = json.loads(last_line)
    return {
        "settings": settings,
        "step_seconds": median(result["seconds"][1:]),
        "peak_gb": peak / 1e9,
        "new_tokens": fmean(result["new_tokens"]),
    }


def spec_of(workload: Workload, folder: Path, steps: int) -> dict[str, Any]:
    shutil.copy(workloads.__file__, folder)
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, workload.rows())))
    source = {
        "data": {"path": str(folder / "rows.jsonl"), "held_out": 0},
        "environment": {"reward": f"{folder}/workloads.py:reward"},
        "harness": {"max_turns": 1},
    }
    sampling = {"prompts_per_step": PROMPTS, "group_size": ROLLOUTS, "max_new_tokens": workload.new_tokens}
    return {
        "steps": steps,
        "model": MODEL,
        "sources": [source],
        "sampling": sampling | {"max_context": 256, "staleness": 0},
        "optimizer": {"lr": LEARNING_RATE},
        "evaluation": {"every": None},
        "checkpoint": {"every": 1000},
        "inference": {"cache_tokens": 6144},
    }


def measure_rollhouse(workload: Workload, steps: int, overrides: dict[str, Any]) -> dict[str, Any]:
    # A step more, so that the last checkpoint is not timed: TRL saves none.
    last, peak = WARM_UP_STEPS + steps, 0.0
    with TemporaryDirectory() as folder:
        stack = Stack(options=["--code", folder])
        stack.environment["ROLLHOUSE_FILE_ROOTS"] = folder
        with stack:
            spec = spec_of(workload, Path(folder), last + 1)
            run = stack.post("runs/", name="versus TRL", spec=spec, overrides=overrides)["id"]

            def is_before(step: int) -> bool:
                now = stack.get(f"runs/{run}/")
                assert now["status"] not in ("failed", "paused"), now["reason"]
                return bool(now["step"] < step)

            while is_before(WARM_UP_STEPS - 1):
                peak = max(peak, gigabytes(stack.processes()))
                time.sleep(SAMPLE_SECONDS)
            stack.wait_for_run(run, lambda now: now["step"] >= WARM_UP_STEPS, 3600)
            everything, driver = stack.processes(), stack.driver(run)
            # The driver's whole time is counted, since it also writes and ships the telemetry.
            control = set(everything) - set(driver.children(recursive=True))
            before = cpu_seconds(control), cpu_seconds(everything)
            log = stack.home / f"runs/{run}/attempt-1/events.jsonl"
            # From the file, because polling the server would be counted against it.
            while not (ends := _ends_of_steps(log)).get(last):
                assert driver.is_running()
                time.sleep(0.5)
            share = (cpu_seconds(control) - before[0]) / (cpu_seconds(everything) - before[1])
            peak = max(peak, gigabytes(everything))
            stack.wait_for_run(run, lambda now: now["status"] == "finished", 3600)

            def timed(tag: str) -> list[float]:
                return list(stack.get(f"runs/{run}/series/", tag=tag)["series"][tag]["values"][WARM_UP_STEPS:last])

            assert set(timed("dynsam/num_measurable")) == set(timed("train/verdicts/trained")) == {PROMPTS}
            return {
                "step_seconds": median(ends[step + 1] - ends[step] for step in range(WARM_UP_STEPS, last)),
                "peak_gb": peak,
                "control_share": share,
                "new_tokens": fmean(timed("ctx_response_length/mean")),
                "prompt_tokens": fmean(timed("ctx_prompt_length/mean")),
                "computed_tokens": fmean(timed("perf/computed_tokens")),
                **{part: median(timed(f"timing_s/{part}")) for part in ("outer_gen", "trainer_ops", "update_weights")},
            }


def _ends_of_steps(log: Path) -> dict[int, float]:
    lines = [line for line in log.read_text().splitlines(keepends=True) if "timing_s/step" in line and "\n" in line]
    return {event["step"]: event["time"] for event in map(json.loads, lines)}


def show(result: dict[str, Any]) -> None:
    click.echo(json.dumps({key: round(v, 3) if isinstance(v, float) else v for key, v in result.items()}))


@click.command()
@click.option("--workload", "name", type=click.Choice(list(WORKLOADS)), default="long-prompts")
@click.option("--steps", default=5, help="Timed steps of each, after those that warm it up.")
@click.option("--threads", default=os.cpu_count())
@click.option("--trl-python", default=sys.executable, help="A Python that has TRL.")
@click.option("--trl", "given", multiple=True, type=json.loads, help="Settings to try, in place of the usual ones.")
@click.option("--overrides", default="{}", type=json.loads, help="Changes to Rollhouse's spec.")
def main(name: str, steps: int, threads: int, trl_python: str, given: Any, overrides: dict[str, Any]) -> None:
    os.environ["OMP_NUM_THREADS"] = os.environ["ROLLHOUSE_THREADS"] = str(threads)
    show(ours := measure_rollhouse(WORKLOADS[name], steps, overrides))
    tried = []
    for settings in given or TRL_SETTINGS:
        tried.append(measure_trl(trl_python, name, steps, settings))
        show(tried[-1])
    if not (ran := [result for result in tried if "failed" not in result]):
        raise click.ClickException("TRL ran with none of its settings.")
    theirs = min(ran, key=lambda result: result["step_seconds"])
    limit = least_seconds(ours["computed_tokens"], PROMPTS * ROLLOUTS * ours["new_tokens"], threads)
    show(
        {
            "speedup": theirs["step_seconds"] / ours["step_seconds"],
            "memory_share": ours["peak_gb"] / theirs["peak_gb"],
            "control_share": ours["control_share"],
            "arithmetic_seconds": limit,
            "times_the_arithmetic": ours["step_seconds"] / limit,
            "trl_settings": theirs["settings"],
        }
    )


if __name__ == "__main__":
    main()
