"""The dynamic sampler's pass-rate filter: a group teaches something only if its valid rewards differ."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from runtime.credit.advantages import Floats, reward_array

PASS_THRESHOLD = 0.5


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    ALL_PASS = "all-pass"
    ALL_FAIL = "all-fail"
    UNGRADED = "ungraded"  # Fewer than two valid rewards.


def judge_group(rewards: Sequence[float | None]) -> Verdict:
    valid = _valid(rewards)
    if len(valid) < 2:
        return Verdict.UNGRADED
    if valid.min() < valid.max():
        return Verdict.ACCEPTED
    return Verdict.ALL_PASS if valid[0] >= PASS_THRESHOLD else Verdict.ALL_FAIL


def pass_rate(rewards: Sequence[float | None]) -> float | None:
    valid = _valid(rewards)
    return float(np.mean(valid >= PASS_THRESHOLD)) if len(valid) else None


def _valid(rewards: Sequence[float | None]) -> Floats:
    array = reward_array(rewards)
    return array[~np.isnan(array)]
