"""Trains one step on Ray, with a new screenshot in every turn. Prints a line of JSON with the bytes of one rollout."""

import json
import pickle
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from tempfile import TemporaryDirectory
from typing import Any

import click

from controlplane.home import home
from runtime.distributed import cluster
from runtime.inference.protocol import Generation, GenerationRequest
from runtime.launch import actors
from runtime.launch.attempt import run_attempt
from runtime.launch.inputs import Launch
from runtime.spec.loading import load_spec
from runtime.storage import artifacts
from runtime.telemetry.desired import Controls, DesiredState
from runtime.usercode.pinning import pin_code

ROLLOUTS = 8
# Noise, so that no two screenshots are alike, and each is about 200 kB as a PNG.
ENVIRONMENT = """
import os, random
from PIL import Image

class Screen:
    def __init__(self, row):
        pass

    def next_user_turn(self, reply):
        return Image.frombytes("RGB", (256, 256), os.urandom(256 * 256 * 3))

    def grade(self, rollout):
        return random.random()
"""


def note(log: Path, what: str, size: int) -> None:
    with log.open("a") as file:
        print(json.dumps([what, size]), file=file)


@dataclass(frozen=True)
class CountedRef:
    ref: Any
    log: Path

    async def fetch(self) -> Any:
        value = await self.ref.fetch()
        is_in_engine = "runtime.inference.torch.engine" in sys.modules
        if isinstance(value, bytes) and is_in_engine:
            note(self.log, "files_to_engine", len(value))
        return value


@dataclass(frozen=True)
class CountedStore:
    store: cluster.ObjectStore
    log: Path

    def put(self, value: Any) -> CountedRef:
        if isinstance(value, bytes):
            note(self.log, "files_in_object_store", len(value))
        return CountedRef(self.store.put(value), self.log)


class CountedEngine:
    """Stands for the engine's actor, and notes the size of each request without its references."""

    def __init__(self, engine: Any, log: Path) -> None:
        self._engine = engine
        self._log = log

    async def generate(self, request: GenerationRequest) -> Generation:
        note(self._log, "requests_to_engine", len(pickle.dumps(replace(request, files=dict.fromkeys(request.files)))))
        return await self._engine.generate(request)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._engine, name)


def count_into(log: Path) -> None:
    start = actors._start
    actors.ObjectStore = lambda: CountedStore(cluster.ObjectStore(), log)
    actors._start = lambda slots, factory, label: (
        CountedEngine(start(slots, factory, label), log) if label == "Engine" else start(slots, factory, label)
    )


@click.command()
@click.option("--turns", default=30)
def main(turns: int) -> None:
    with TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "project").mkdir()
        (scratch / "project/screen.py").write_text(ENVIRONMENT)
        settings = {
            "steps": 1,
            "code.folder": str(scratch / "project"),
            "sources.0.environment": {"kind": "screen.py:Screen"},
            "sources.0.harness": {"max_turns": turns},
            "sampling": {"prompts_per_step": 1, "group_size": ROLLOUTS, "max_new_tokens": 4, "staleness": 0},
            "evaluation.every": None,
        }
        spec = pin_code(load_spec("vision", settings), f"{scratch}/code")
        count_into(scratch / "bytes.jsonl")
        launch = Launch(
            spec=spec,
            desired=DesiredState(revision=1, state="running", controls=Controls.of(spec)),
            checkpoints_url=f"{scratch}/checkpoints",
            steps_url=f"{scratch}/steps",
            code_url=f"{scratch}/code",
            event_log=scratch / "events.jsonl",
            lock_file=scratch / ".lock",
            model_cache=home() / "models",
        )
        click.echo(run_attempt(launch).reason, err=True)
        totals = {"stored": sum(artifacts.file_sizes(launch.steps_url).values())}
        for what, size in map(json.loads, (scratch / "bytes.jsonl").read_text().splitlines()):
            totals[what] = totals.get(what, 0) + size
    kilobytes = {f"{what}_kb": round(size / ROLLOUTS / 1e3) for what, size in totals.items()}
    driver_mb = round(getrusage(RUSAGE_SELF).ru_maxrss * 1024 / 1e6, 1)
    click.echo(json.dumps({"turns": turns, **kilobytes, "driver_peak_mb": driver_mb}))


if __name__ == "__main__":
    main()
