"""Measures the list and the table of runs with 50 and then with 5,000 runs. Prints a line of JSON for each request.

python -m benchmarks.run_search

Each run has a whole resolved spec, 100 tags, and a reward curve of 1,000 steps. A request goes through all of Django,
from its token to its JSON, and is timed by the clock.
"""

import gc
import json
import time
from random import Random
from statistics import median
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.scheduler_pass import on_own_database

if TYPE_CHECKING:
    from apps.accounts.models import User

SIZES = (50, 5000)
TAGS = 100
STEPS = 1000
REPEATS = 11
REWARD = "critic/rewards/mean"
USUAL_COLUMNS = "&".join(f"column={key}" for key in ("status", "step", "reward", "held_out", "model", "created"))
REQUESTS = {
    "a search that a fifth match, sorted by a metric": f"runs/?search=gsm8k&sort=-metric:{REWARD}",
    "a search that all match, sorted by a metric": f"runs/?search=run&sort=-metric:{REWARD}",
    "a search for the model, sorted by a metric": f"runs/?search=tiny-moe&sort=-metric:{REWARD}",
    "a condition on a setting, sorted by a metric": f"runs/?where=setting:optimizer.lr<3e-5&sort=-metric:{REWARD}",
    "the table, searched and sorted by reward": f"runs/table/?search=gsm8k&sort=-reward&{USUAL_COLUMNS}",
    "the table, with all sorted by held-out score": f"runs/table/?sort=-held_out&{USUAL_COLUMNS}",
}


def add_runs(owner: "User", count: int) -> None:
    """Adds finished runs. Their metrics are stored by the code that stores a trainer's."""
    from apps.metrics.models import POINT
    from apps.metrics.services.recording import add_points, tag_ids
    from apps.runs.models import Attempt, Revision, Run
    from runtime.spec import apply_overrides, load_preset, parse_spec

    rng = Random(count)
    smoke = load_preset("smoke")
    specs = [parse_spec(apply_overrides(smoke, {"optimizer.lr": n * 1e-5})).model_dump(mode="json") for n in (1, 2, 5)]
    tasks = ["gsm8k", "mbpp", "trivia", "swe", "sums"]
    runs = Run.objects.bulk_create(
        Run(
            name=f"{tasks[number % 5]} run {number}",
            owner=owner,
            status="finished",
            step=STEPS,
            spec=rng.choice(specs),
            project=f"project {number % 20}",
            labels=rng.sample(["baseline", "ablation", "paper", "best"], 2),
            notes="A few words on what this one tries, and on how it went. " * 3,
        )
        for number in range(count)
    )
    Revision.objects.bulk_create(Revision(run=run, number=1, state="running") for run in runs)
    names = {REWARD, "eval/main/avg@n", *(f"other/metric_{number}" for number in range(TAGS - 2))}
    for attempt in Attempt.objects.bulk_create(Attempt(run=run, number=1, first_step=1) for run in runs):
        ids = tag_ids(attempt.run, names)
        points = np.empty(STEPS + 1, POINT)
        points["step"] = [*range(1, STEPS + 1), STEPS]
        points["value"] = np.random.default_rng(attempt.pk).random(STEPS + 1)
        add_points(attempt, np.array([ids[REWARD]] * STEPS + [ids["eval/main/avg@n"]]), points)


def run() -> None:
    """Fills the database in two stages, and prints each measurement."""
    from django.db import connection, transaction
    from django.test import Client
    from django.test.utils import CaptureQueriesContext

    from apps.accounts.services import create_token, local_admin
    from apps.runs.models import Run

    token = create_token(local_admin(), "benchmark")[1]
    client = Client(headers={"Authorization": f"Bearer {token}", "Host": "localhost"})
    for size in SIZES:
        with transaction.atomic():
            add_runs(local_admin(), size - Run.objects.count())
        connection.cursor().execute("VACUUM ANALYZE")  # As Postgres would have done by itself, over so many runs.
        client.get("/api/v1/runs/")  # Whatever is loaded on first use is not part of a request.
        gc.collect()  # Nor is the garbage of filling the database.
        gc.freeze()  # As the web server does when it starts.
        for what, route in REQUESTS.items():
            elapsed = []
            for _ in range(REPEATS):
                started = time.perf_counter()
                with CaptureQueriesContext(connection) as queries:
                    reply = client.get(f"/api/v1/{route}")
                elapsed.append(1000 * (time.perf_counter() - started))
            counts = {"runs": size, "rows": len(reply.json()["results"]), "queries": len(queries)}
            times = {"median_ms": round(median(elapsed)), "slowest_ms": round(max(elapsed))}
            print(json.dumps({"what": what, **counts, **times}), flush=True)


if __name__ == "__main__":
    on_own_database(run)
