"""Kills the driver, an actor, the Celery worker, the web server and Postgres at random over one deterministic run.

python -m benchmarks.chaos [--kills 50] [--seed 0]

It fails on anything that is lost, doubled or left running, and if the weights are not those of an unbroken run.
"""

import argparse
import json
import time

from tests.e2e.chaos import Chaos
from tests.e2e.stack import Stack


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options, started = parser.parse_args(), time.monotonic()
    with Stack() as stack:
        chaos = Chaos(stack, options.seed, options.kills, {"deterministic": True})
        chaos.wreak()
        figures = chaos.check() | {"minutes": round((time.monotonic() - started) / 60, 1)}
        print(json.dumps(figures), flush=True)

        settings = [f"--set={key}={json.dumps(value)}" for key, value in chaos.settings.items()]
        stack.command("train", "smoke", "--out", "unbroken", *settings)
        last = f"checkpoints/step-{figures['steps']:06d}"
        broken, unbroken = (
            [file.read_bytes() for file in sorted((folder / last).glob("*/*.safetensors"))]
            for folder in (stack.home / f"artifacts/runs/{chaos.run}", stack.folder / "unbroken")
        )
        assert broken == unbroken != [], "The weights or the optimizer's state differ from an unbroken run's."
        print(json.dumps(figures | {"equals_unbroken": True}))


if __name__ == "__main__":
    main()
