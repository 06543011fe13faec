"""How long the server takes to start a run, resume it and try a spec, and what it costs while it has nothing to do."""

import time
from collections.abc import Callable
from statistics import median

import click

from benchmarks.measuring import cpu_name, cpu_seconds, gigabytes, show, spread
from runtime.spec.loading import load_preset
from tests.e2e.stack import Stack, wait_for

SETTLING_SECONDS = 5


def seconds_until(condition: Callable[[], bool], since: float) -> float:
    wait_for(condition, "the server", every=0.25)
    return time.monotonic() - since


def start_and_resume(stack: Stack) -> tuple[float, float]:
    """Returns the seconds from asking for a `smoke` run to its first step, and from resuming it to its next."""
    asked = time.monotonic()
    run = stack.post("runs/", name="smoke", preset="smoke")["id"]
    starting = seconds_until(lambda: stack.get(f"runs/{run}/")["step"] >= 1, asked)
    stack.post(f"runs/{run}/pause/")
    paused = stack.wait_for_run(run, lambda now: now["status"] == "paused")
    wait_until_idle(stack)

    asked = time.monotonic()
    stack.post(f"runs/{run}/resume/")
    resuming = seconds_until(lambda: stack.get(f"runs/{run}/")["step"] > paused["step"], asked)
    stack.post(f"runs/{run}/pause/")
    stack.wait_for_run(run, lambda now: now["status"] == "paused")
    wait_until_idle(stack)
    return starting, resuming


def try_spec(stack: Stack) -> float:
    """Returns the seconds from asking for a trial of `smoke` to its result."""
    asked = time.monotonic()
    job = stack.post("trials/", spec=load_preset("smoke"))["id"]
    return seconds_until(lambda: stack.get(f"jobs/{job}/")["status"] == "finished", asked)


def wait_until_idle(stack: Stack) -> None:
    """Waits until the processes of the last attempt are gone."""
    wait_for(lambda: not any(process.name() == "raylet" for process in stack.processes()), "Ray to end")


def cost_when_idle(stack: Stack, seconds: float) -> dict[str, float]:
    time.sleep(SETTLING_SECONDS)
    processes = stack.processes()
    before = cpu_seconds(processes)
    time.sleep(seconds)
    share = (cpu_seconds(processes) - before) / seconds
    return {"idle_percent_of_a_core": 100 * share, "idle_mb": 1000 * gigabytes(processes)}


@click.command()
@click.option("--rounds", default=5, help="Timed rounds, after a first in which the model is made.")
@click.option("--idle-seconds", default=60.0)
def main(rounds: int, idle_seconds: float) -> None:
    with Stack() as stack:
        first_start, _ = start_and_resume(stack)
        show({"cpu": cpu_name(), "first_start_in_a_new_home": first_start})
        timed = [(*start_and_resume(stack), try_spec(stack)) for _ in range(rounds)]
        for name, seconds in zip(("start", "resume", "try"), zip(*timed, strict=True), strict=True):
            show({name: median(seconds), "spread": spread(seconds)})
        show(cost_when_idle(stack, idle_seconds))


if __name__ == "__main__":
    main()
