"""Stores made-up rollouts of any length as a driver does."""

import asyncio
import random
from itertools import accumulate

from apps.trajectories.services import record_event
from rollhouse.events import StepStored
from runtime.distributed.payloads import LocalRef
from runtime.rollout.archive import SEARCH_FILE, Account, index_of, write_trajectories
from runtime.storage import artifacts
from runtime.trajectory import Context, Reward, Segment, Sequence, StopReason

WORDS = [" the", " file", " test", "\n", " é", ' "x"', " return", "()", " 42"]


def long_rollout(row, tokens, turns):
    """Every token is sampled. Each turn is followed by a short result, and the last result names the row."""
    rng = random.Random(row)
    segments = [Segment("user", "Mend it.", [1, 2, 3])]
    for _ in range(turns):
        words = rng.choices(WORDS, k=tokens // turns)
        turn = Segment("assistant", "".join(words), [rng.randrange(150_000) for _ in words], sampled=True)
        turn.logprobs = [-rng.random() for _ in words]
        turn.token_ends = list(accumulate(map(len, words)))
        segments += [turn, Segment("tool", "Done.", [4, 5])]
    segments[-1].text = f"Straße {row}."
    return Sequence([Context(segments)], StopReason.ANSWERED, Reward(1.0))


def store_step(run, step, sequences, is_indexed=True):
    """Stores one group. The first release wrote neither the excerpts nor the file for searches."""
    url = run.archive.trajectories_url(step)
    sizes = [sum(len(turn.token_ends) for turn in sequence.segments) for sequence in sequences]
    accounts = [Account("trained", [("Reward", 1.0)], [(size - 1, 0.25), (1, -0.75)], {}) for size in sizes]
    places = asyncio.run(write_trajectories(url, list(zip(map(LocalRef, sequences), accounts, strict=True))))
    entry = {"group": 0, "task": "t", "source": "main", "harness": "default", "stop_reason": "answered", "hits": []}
    entries = [entry | {"row": row, "reward": 1, "advantage": 0, "in_sample": True} for row in range(len(sequences))]
    if not is_indexed:
        places = [place._replace(excerpt=None, prompt=None) for place in places]
        artifacts.local_path(url).with_name(SEARCH_FILE).unlink()
    record_event(run, StepStored(step=step, oldest_kept=1, sequences=index_of(entries, places)))
