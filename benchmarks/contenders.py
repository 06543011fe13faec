"""The two trainers of versus_trl. Each makes one step when it is asked to, and rests in between."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

import psutil

from benchmarks import workloads
from benchmarks.measuring import cpu_seconds, peak_gigabytes
from benchmarks.workloads import LEARNING_RATE, ROLLOUTS, WORKLOADS, Workload
from tests.e2e.stack import Stack, wait_for

Step = dict[str, float]
TAGS = {
    "training": "timing_s/trainer_ops",
    "new_weights": "timing_s/update_weights",
    "prompt_tokens": "ctx_prompt_length/mean",
    "new_tokens": "ctx_response_length/mean",
    "computed_tokens": "perf/computed_tokens",
    "turns": "dynsam/agg_turn/mean",
}


class TrlFailed(Exception):
    """Raised when TRL ends, as it does with a setting that does not fit in memory."""


class Trl:
    """A process of `benchmarks.trl_steps`."""

    def __init__(self, process: psutil.Popen, errors: IO[str]) -> None:
        self._process = process
        self._errors = errors

    def step(self) -> Step:
        print(file=self._process.stdin, flush=True)
        if line := self._process.stdout.readline():
            return json.loads(line) | {"peak_gb": peak_gigabytes([self._process])}
        self._errors.seek(0)
        raise TrlFailed(self._errors.read().strip().rpartition("\n")[2][:300])


@contextmanager
def open_trl(python: str, workload: str, model: str, settings: dict[str, Any]) -> Iterator[Trl]:
    """Starts TRL with these settings of its `GRPOConfig`."""
    command = [python, "-m", "benchmarks.trl_steps", workload, model, json.dumps(settings)]
    with (
        TemporaryFile("w+") as errors,
        psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        if not shutil.which("nvidia-smi"):  # CUDA reserves far more than it uses.
            # Settings that do not fit then fail, and leave the machine alive.
            process.rlimit(psutil.RLIMIT_DATA, (int(0.85 * psutil.virtual_memory().available),) * 2)
        yield Trl(process, errors)


class Rollhouse:
    """A run on a real server. Between steps its processes are suspended, and that time is not counted."""

    def __init__(self, stack: Stack, driver: psutil.Process, events: Iterable[str], workload: Workload) -> None:
        self._stack = stack
        self._driver = driver
        self._events = map(json.loads, events)
        self._workload = workload
        self._resting: list[psutil.Process] = []
        self._rest_began = self._last_end = time.time()

    def step(self) -> Step:
        everything = self._stack.processes()
        # The driver's whole time is counted, since it also writes and ships the telemetry.
        control = set(everything) - set(self._driver.children(recursive=True))
        control_before, all_before = cpu_seconds(control), cpu_seconds(everything)
        rested = time.time() - self._rest_began if self._resting else 0
        self.wake()
        metrics = self._next_metrics()
        self._rest()

        assert metrics["train/verdicts/trained"] == self._workload.prompts, "A group was left out of the step."
        step = {name: metrics[tag] for name, tag in TAGS.items()}
        seconds = metrics["between_steps"] - rested
        return step | {
            "seconds": seconds,
            "sampling_and_the_rest": seconds - step["training"] - step["new_weights"],
            "control_share": (cpu_seconds(control) - control_before) / (cpu_seconds(everything) - all_before),
            "peak_gb": peak_gigabytes(self._stack.processes()),
        }

    def wake(self) -> None:
        while self._resting:
            self._resting.pop().resume()

    def _rest(self) -> None:
        # All of them, since Ray takes a process for dead if it does not answer the others for a minute.
        self._driver.suspend()
        self._rest_began = time.time()
        self._resting = [self._driver, *self._driver.children(recursive=True)]
        for process in self._resting[1:]:
            process.suspend()

    def _next_metrics(self) -> dict[str, float]:
        """Returns the metrics of the next step, with all the time since the last one, once it has ended."""
        for event in self._events:
            assert event["kind"] != "ended", event["reason"]
            if event["kind"] == "started":
                self._last_end = event["time"]
            elif event["kind"] == "metrics" and "timing_s/step" in event["values"]:
                began, self._last_end = self._last_end, event["time"]
                return event["values"] | {"between_steps": self._last_end - began}
        raise RuntimeError("The driver was killed.")


@contextmanager
def open_rollhouse(workload: str, model: str, overrides: dict[str, Any]) -> Iterator[Rollhouse]:
    """Starts a server in a new home, and the workload's run on it."""
    with TemporaryDirectory() as folder:
        stack = Stack(options=["--code", folder])
        stack.environment["ROLLHOUSE_FILE_ROOTS"] = f"{folder}:{model}"
        with stack:
            spec = spec_of(WORKLOADS[workload], model, Path(folder), steps=100)
            run = stack.post("runs/", name="versus TRL", spec=spec, overrides=overrides)["id"]
            log = stack.home / f"runs/{run}/attempt-1/events.jsonl"
            wait_for(log.exists, "the driver")
            driver = stack.driver(run)
            # Polling the server would be counted against it, and polling the file would hear of a step's end late.
            follow = ["tail", "--follow", "--lines=+1", f"--pid={driver.pid}", str(log)]
            with psutil.Popen(follow, stdout=subprocess.PIPE, text=True) as tail:
                contender = Rollhouse(stack, driver, tail.stdout, WORKLOADS[workload])
                try:
                    yield contender
                finally:
                    tail.kill()
                    contender.wake()


def spec_of(workload: Workload, model: str, folder: Path, steps: int) -> dict[str, Any]:
    """Returns the spec of a workload's run, and writes its tasks and its code into a folder."""
    code = shutil.copy(workloads.__file__, folder)
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, workload.rows())))
    tools = {"tools": [f"{code}:add"], "tool_format": "auto"} if workload.turns > 1 else {}
    source = {
        "data": {"path": str(folder / "rows.jsonl"), "held_out": 0},
        "environment": {"reward": f"{code}:reward"},
        "harness": {"max_turns": workload.turns, **tools},
    }
    sampling = {"prompts_per_step": workload.prompts, "group_size": ROLLOUTS, "max_new_tokens": workload.new_tokens}
    return {
        "steps": steps,
        "model": model,
        "sources": [source],
        "sampling": sampling | {"max_context": 256 * workload.turns, "staleness": 0},
        "optimizer": {"lr": LEARNING_RATE},
        "evaluation": {"every": None},
        "checkpoint": {"every": 1000},
        "inference": {"cache_tokens": 6144 * workload.turns},
    }
