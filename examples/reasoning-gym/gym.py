"""Trains on any task of reasoning-gym. Needs `pip install reasoning-gym`."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import reasoning_gym

from rollhouse import Rollout

scorer_of = cache(reasoning_gym.get_score_answer_fn)


def tasks(name: str, size: int = 500, **config: Any) -> Iterator[dict[str, Any]]:
    """Each entry has a `question`, an `answer` and `metadata`."""
    yield from reasoning_gym.create_dataset(name, size=size, seed=0, **config)


def score(rollout: Rollout) -> float:
    scorer = scorer_of(rollout.columns["metadata"]["source_dataset"])
    return scorer((rollout.reply or "").strip(), rollout.columns)
