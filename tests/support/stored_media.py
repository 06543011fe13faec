"""Stores rollouts that have images or audio in a run, as its driver would."""

import asyncio

from apps.ingest.services import ingest_events
from runtime.distributed.payloads import LocalStore
from runtime.media.spans import MediaSpan
from runtime.rollout.archive import Account, write_trajectories
from runtime.trajectory import Context, Reward, Segment, Sequence, StopReason
from tests.support.helpers import numbered

ABOUT = {"source": "sums", "harness": "default", "task": "1", "group": 0, "hits": [], "stop_reason": "answered"}


def sequence_with(media, payloads=None, words="How many?", reply="3"):
    """One question about an item, and its answer."""
    asked = Segment("user", media.mark + words, [7, 7, 1], media=[MediaSpan(media.name, 0, 2, 7, 2)])
    answered = Segment("assistant", reply, [2], sampled=True, logprobs=[0.0], token_ends=[len(reply)])
    files = {media.name: (payloads or LocalStore()).put(media.content)}
    return Sequence([Context([asked, answered])], StopReason.ANSWERED, Reward(1.0), media=files)


def store_with_media(run, step, items, unsampled=(), **texts):
    """One rollout for each item. Those of `unsampled` are kept only because they were flagged."""
    payloads = LocalStore()
    everything = [*items, *unsampled]
    account = Account("trained", [], [], {})
    rollouts = [(payloads.put(sequence_with(media, payloads, **texts)), account) for media in everything]
    places = asyncio.run(write_trajectories(run.archive.trajectories_url(step), rollouts))
    entries = [
        ABOUT
        | place._asdict()
        | {"row": row, "key": f"{step}/{row}", "reward": 1, "advantage": 0, "in_sample": row < len(items)}
        for row, place in enumerate(places)
    ]
    stored = {"kind": "step_stored", "step": step, "oldest_kept": 1, "sequences": entries}
    ingest_events(run.pk, 1, numbered(stored, start=run.attempt.acked + 1))
