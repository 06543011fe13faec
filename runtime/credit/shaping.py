"""From a step's inputs and a run's bindings to the advantage of every token. Training and previews share it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from runtime.credit.advantages import Bools, Floats, Ints, centre_rewards, prompt_mean_weights
from runtime.credit.inputs import StepInputs
from runtime.credit.length import length_penalties
from runtime.credit.signed import Side, rebalance_arrays
from runtime.credit.strategies import Pieces, apply_strategies
from runtime.credit.verdicts import PASS_THRESHOLD, Verdict
from runtime.spec.penalties import Binding, EarlyStop, Fail, Length, Monitor, Rebalancing

# Equal rewards, less their mean, can leave rounding behind.
ZERO = 1e-12


@dataclass(frozen=True)
class Shaped:
    """The arrays are by sequence, but for `verdicts`, which is by group."""

    verdicts: NDArray[np.str_]
    after_fail: Floats
    after_length: Floats
    advantage: Floats
    # After the strategies and before Eq. 5, and in the end. What is not trained on is masked and has advantage 0.
    edited: Pieces
    final: Pieces
    trained_tokens: Ints
    token_weight: Floats
    sides: tuple[Side, Side] | None

    @property
    def accepted(self) -> Bools:
        return self.verdicts == Verdict.ACCEPTED

    def mean_advantage(self, pieces: Pieces) -> Floats:
        """Over each sequence's trained tokens."""
        totals = np.bincount(pieces.sequence, pieces.advantage * pieces.length, minlength=len(self.advantage))
        return totals / np.maximum(self.trained_tokens, 1)


def shape(inputs: StepInputs, bindings: Sequence[Binding]) -> Shaped:
    active = [b for b in bindings if b.mode == "active" and not isinstance(b.strategy, Monitor)]
    group, valid = inputs.group, inputs.valid

    failed = _hit_by(inputs, [b for b in active if isinstance(b.strategy, Fail | EarlyStop)])
    after_fail = np.where(failed & valid, 0.0, inputs.reward)

    verdicts = _filter_by_pass_rate(after_fail, group)
    # Or a habit that all of a group's passes share would never be corrected.
    spared = (np.bincount(group, _hit_by(inputs, active) & valid) > 0) & (verdicts != Verdict.UNGRADED)
    kept = (verdicts == Verdict.ACCEPTED) | spared

    losses = [length_loss(inputs, binding, after_fail) for binding in active if isinstance(binding.strategy, Length)]
    after_length = after_fail - np.where(kept[group], sum(losses), 0.0)
    advantage = centre_rewards(after_length, group)
    pieces = apply_strategies(inputs, active, advantage)

    # Escalation needs no step of its own: with all its tokens masked, a context or a sequence is out of the loss.
    survives = ~pieces.masked & (valid & kept[group])[pieces.sequence]
    piece_group = group[pieces.sequence]
    has_tokens = np.bincount(piece_group, survives, minlength=len(kept)) > 0
    teaches = np.bincount(piece_group, survives & (np.abs(pieces.advantage) > ZERO), minlength=len(kept)) > 0
    verdicts = np.select(
        [teaches, kept & ~has_tokens, verdicts == Verdict.ACCEPTED],
        [Verdict.ACCEPTED, Verdict.ALL_MASKED, Verdict.ZERO_ADVANTAGE],
        verdicts,
    )
    trained = survives & teaches[piece_group]
    edited = replace(pieces, advantage=np.where(trained, pieces.advantage, 0.0), masked=~trained)

    tokens = np.bincount(pieces.sequence, pieces.length * trained, minlength=len(inputs)).astype(np.int64)
    weight = prompt_mean_weights(tokens, group) if tokens.any() else np.zeros(len(inputs))
    final, sides = edited, None
    if limits := next((b.strategy for b in active if isinstance(b.strategy, Rebalancing)), None):
        mass = edited.length.astype(np.float64)
        if limits.sums == "prompt-mean":
            mass *= weight[edited.sequence]
        rebalanced, up, down = rebalance_arrays(edited.advantage, edited.kappa, mass, limits)
        final, sides = replace(edited, advantage=rebalanced), (up, down)
    return Shaped(verdicts, after_fail, after_length, advantage, edited, final, tokens, weight, sides)


def length_loss(inputs: StepInputs, binding: Binding, rewards: Floats) -> Floats:
    strategy = binding.strategy
    assert isinstance(strategy, Length)
    losses = length_penalties(rewards, inputs.group, map(inputs.lengths, strategy.metrics), strategy)
    return np.where(inputs.scope(binding), losses, 0.0)


def sequences_hit(inputs: StepInputs, binding: Binding, shaped: Shaped) -> Bools:
    """In any mode. The length penalty hits the sequences that it takes reward from, or would."""
    if isinstance(binding.strategy, Length):
        return (length_loss(inputs, binding, shaped.after_fail) > 0) & shaped.accepted[inputs.group]
    return _hit_by(inputs, [binding])


def _hit_by(inputs: StepInputs, bindings: Sequence[Binding]) -> Bools:
    hit = np.zeros(len(inputs), dtype=bool)
    for binding in bindings:
        hit[inputs.hits(binding).sequence] = True
    return hit


def _filter_by_pass_rate(rewards: Floats, group: Ints) -> NDArray[np.str_]:
    """A group teaches something only if its valid rewards differ."""
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    lowest, highest = np.fmin.reduceat(rewards, starts), np.fmax.reduceat(rewards, starts)
    return np.select(
        [np.bincount(group, ~np.isnan(rewards)) < 2, lowest < highest, lowest >= PASS_THRESHOLD],
        [Verdict.UNGRADED, Verdict.ACCEPTED, Verdict.ALL_PASS],
        Verdict.ALL_FAIL,
    )
