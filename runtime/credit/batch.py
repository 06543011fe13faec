from dataclasses import dataclass

import numpy as np

from runtime.credit.advantages import centre_rewards, prompt_mean_weights, reward_array
from runtime.trajectory import Group, SequenceSummary


@dataclass(frozen=True, slots=True)
class Credit:
    """What the trainer is to do with one Sequence."""

    sequence: SequenceSummary
    advantage: float
    token_weight: float


def assign_credit(groups: list[Group]) -> list[Credit]:
    """Weights are fixed here, for the whole batch, so how the trainer splits it cannot change the gradient."""
    sequences = [sequence for group in groups for sequence in group.valid]
    group_of = np.repeat(np.arange(len(groups)), [len(group.valid) for group in groups])
    advantages = centre_rewards(reward_array([sequence.reward.value for sequence in sequences]), group_of)
    weights = prompt_mean_weights(np.array([sequence.output_tokens for sequence in sequences]), group_of)
    return [Credit(*terms) for terms in zip(sequences, advantages.tolist(), weights.tolist(), strict=True)]
