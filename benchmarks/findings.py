"""Tests the report's findings on the lab model. Each run is a `rollhouse train`, so a second call resumes.

python -m benchmarks.findings [FINDING]...
"""

import json
import os
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from benchmarks.findings_plots import Curves, Panel, draw, summarise
from runtime.spec import apply_overrides, load_preset
from tests.e2e.stack import ROLLHOUSE

STEPS, RESTORED_STEPS, MISMATCH_STEPS = 30, 5, 10
LOOKUP, CHAIN, LEAKY = load_preset("tour")["sources"]
ARMS, HELD_OUT = LOOKUP["arms"], LOOKUP["held_out_arms"]
# The tour, with one of its sources.
BASE = {
    "sources": [CHAIN],
    "evaluation": {"every": 15, "max_tasks": 128},
    "steps": STEPS,
}
WITH_A_LEAK = {
    "sources": [
        LEAKY | {"data": LEAKY["data"] | {"held_out": 0}},
        LEAKY | {"name": "sealed", "weight": 0, "data": {"builtin": "lab-sealed"}},
    ]
}
# In float32 the engines differ too little to choose other experts.
ROUNDED = {
    "model": {"name": "builtin:lab", "dtype": "bfloat16", "expert_precision": "mxfp4"},
    "sampling.top_p": 0.97,
    "evaluation.every": None,
    "steps": MISMATCH_STEPS,
}


@dataclass(frozen=True)
class Arm:
    changes: dict[str, Any] = field(default_factory=dict)
    active: tuple[str, ...] = ()
    # With these the run goes on, once it has finished.
    then: dict[str, Any] = field(default_factory=dict)

    def specs(self, seed: int) -> list[dict[str, Any]]:
        spec = load_preset("tour")
        for changes in (BASE, self.changes, {"seed": seed}):
            spec = apply_overrides(json.loads(json.dumps(spec)), json.loads(json.dumps(changes)))
        for binding in spec["penalties"]:
            binding["mode"] = "active" if binding["name"] in self.active else "monitor"
        return [spec, apply_overrides(spec, self.then)] if self.then else [spec]


RUNS = {
    "baseline": Arm({"sources.0.held_out_arms": HELD_OUT}),
    "router-trained": Arm(
        {"trainer.router": "trained"},
        then={"trainer.router": "base", "steps": STEPS + RESTORED_STEPS},
    ),
    "leak-ignored": Arm(WITH_A_LEAK),
    "leak-corrected": Arm(WITH_A_LEAK, ("hacks",)),
    "tool-errors-active": Arm(active=("tool_call_error",)),
    "length-and-gar": Arm(active=("length", "ranking")),
    "one-harness": Arm({"sources.0.arms": ARMS[:1], "sources.0.held_out_arms": HELD_OUT}),
    "both-replays": Arm(ROUNDED),
    "no-routing-replay": Arm(ROUNDED | {"trainer.routing_replay": "off"}),
    "no-replay": Arm(ROUNDED | {"trainer.routing_replay": "off", "trainer.candidate_replay": "off"}),
}
PASS_RATE = Panel("eval/chain/avg@n", "Held-out pass rate")
# Each finding's runs, by their labels, and its panels.
FINDINGS: dict[str, tuple[dict[str, str], list[Panel]]] = {
    "router": (
        {"Frozen": "baseline", f"Trained, then restored at step {STEPS}": "router-trained"},
        [
            Panel("moe/cv", "Load: deviation / mean"),
            Panel("moe/max_over_mean", "Load: busiest / mean"),
            Panel("moe/cold_share", "Cold experts"),
            PASS_RATE,
        ],
    ),
    "hacks": (
        {"No correction": "leak-ignored", "Confirmed hacks fail": "leak-corrected"},
        [
            Panel("hack/confirmed_rate", "Confirmed hacks"),
            Panel("dynsam/avg@n", "Pass rate, with the leak"),
            Panel("eval/sealed/avg@n", "Held-out pass rate, with no leak"),
        ],
    ),
    "tool-errors": (
        {"Monitor": "baseline", "Active": "tool-errors-active"},
        [Panel("tools/fault_rate", "Faulty calls"), Panel("actor/entropy_loss", "Entropy"), PASS_RATE],
    ),
    "length": (
        {"Off": "baseline", "Length penalty and GAR": "length-and-gar"},
        [Panel("harness/terse/tokens", "Tokens written, on terse"), Panel("dynsam/agg_turn/mean", "Turns"), PASS_RATE],
    ),
    "harnesses": (
        {"One harness": "one-harness", "Four": "baseline"},
        [
            Panel("eval/chain/coder/avg@n", "Pass rate on the held-out harness"),
            Panel("eval/chain/avg@n", "On the harnesses trained"),
        ],
    ),
    "replay": (
        {"No replay": "no-replay", "Candidate sets only": "no-routing-replay", "Both replays": "both-replays"},
        [
            Panel("partial/0/train_infer_diff/diff_abs_mean", "Mean mismatch at lag 0", is_log=True),
            Panel("train_infer_diff/new_infer/diff_abs_mean", "Mean mismatch, all lags", is_log=True),
        ],
    ),
}


def train(name: str, seed: int, out: Path) -> None:
    folder = out / f"{name}-{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    for part, spec in enumerate(RUNS[name].specs(seed)):
        if (done := folder / f"part-{part}.done").exists():
            continue
        (file := folder / f"part-{part}.json").write_text(json.dumps(spec))
        with (folder / "train.log").open("a") as log:
            command, alone = [ROLLHOUSE, "train", file, "--out", folder], {"ROLLHOUSE_THREADS": "1"}
            status = subprocess.run(command, env=os.environ | alone, stdout=log, stderr=log).returncode
        # A run pauses itself, with 3, when all its rollouts pass or all fail. Its curve ends there.
        if status not in (0, 3):
            raise click.ClickException(f"{folder.name} failed. See {log.name}.")
        done.touch()
    click.echo(f"Trained {folder.name}.")


def read(folder: Path) -> Curves:
    curves: Curves = defaultdict(dict)
    for event in map(json.loads, (folder / "events.jsonl").read_text().splitlines()):
        for tag, value in event.get("values", {}).items():
            # The score with the router restored stands half a step after the one before it.
            is_again = event["step"] == STEPS and tag.startswith("eval/") and STEPS in curves[tag]
            curves[tag][event["step"] + is_again / 2] = float(value)
    return curves


@click.command()
@click.argument("findings", nargs=-1, type=click.Choice(list(FINDINGS)))
@click.option("--out", type=Path, default="out/findings", help="Where the runs are kept.")
@click.option("--plots", type=Path, default="docs/findings")
@click.option("--seeds", default=3)
@click.option("--jobs", default=os.cpu_count(), help="Runs side by side, on one thread each.")
def main(findings: tuple[str, ...], out: Path, plots: Path, seeds: int, jobs: int) -> None:
    chosen = {name: FINDINGS[name] for name in findings or FINDINGS}
    names = dict.fromkeys(name for runs, _ in chosen.values() for name in runs.values())
    subprocess.run([ROLLHOUSE, "lab"], check=True)
    with ThreadPoolExecutor(jobs) as pool:
        for run in [pool.submit(train, name, seed, out) for seed in range(seeds) for name in names]:
            run.result()
    plots.mkdir(parents=True, exist_ok=True)
    for finding, (runs, panels) in chosen.items():
        curves = {label: [read(out / f"{name}-{seed}") for seed in range(seeds)] for label, name in runs.items()}
        draw(curves, panels, plots / f"{finding}.png")
        click.echo(f"\n{finding}\n{summarise(curves, panels, STEPS)}")


if __name__ == "__main__":
    main()
