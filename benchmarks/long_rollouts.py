"""Times the pages of 64 stored rollouts of 100,000 tokens each. Prints a line of JSON for each shape of rollout.

python -m benchmarks.long_rollouts

All 64 are in one group, and the text that is searched for is at the end of the last. Each figure is the mean CPU time
of three requests, in this process and the database, from the request to the page's JSON.
"""

import json
from functools import partial
from itertools import product

from benchmarks.scheduler_pass import measure, on_own_database

ROLLOUTS = 64
TOKENS = 100_000


def run() -> None:
    """Stores the rollouts, and prints each measurement."""
    from django.test import Client

    from apps.accounts.services import local_admin
    from apps.runs.services.creation import start_run
    from runtime.spec import load_preset
    from tests.frontend.test_mount import open_page
    from tests.support.long_rollouts import long_rollout, store_step

    client = Client(headers={"Host": "127.0.0.1"})
    client.force_login(local_admin())
    for turns, is_indexed in product((1, 250), (True, False)):
        trained = start_run(local_admin(), "long", load_preset("smoke"))
        store_step(trained, 1, [long_rollout(row, TOKENS, turns) for row in range(ROLLOUTS)], is_indexed)
        # Each address, with words that its page must have.
        pages = {
            "list": ("trajectories", "group-rollouts"),
            "search": (f"trajectories?text=strasse+{ROLLOUTS - 1}.", "row-link"),
            "group": ("steps/1/groups/0", "Show each token"),
            "tokens": ("steps/1/groups/0?tokens=200", "Tokens 99,501 to 100,000"),
        }
        result: dict[str, object] = {"model_turns": turns, "indexed": is_indexed}
        for name, (address, words) in pages.items():
            load = partial(open_page, client, f"/runs/{trained.pk}/{address}")
            assert words in load(), name
            result[f"{name}_cpu_ms"] = measure(load, 3)["cpu_ms"]
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    on_own_database(run)
