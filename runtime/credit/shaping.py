"""From a step's inputs and a run's bindings to the advantage of every token. Training and previews share it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from runtime.credit.advantages import Bools, Floats, Ints, estimate_advantages
from runtime.credit.aggregation import token_weights
from runtime.credit.groupwise import multiply_rewards, redistribute_arrays
from runtime.credit.inputs import StepInputs
from runtime.credit.length import length_penalties
from runtime.credit.overlong import masked_as_overlong, overlong_losses
from runtime.credit.signed import Side, rebalance_arrays
from runtime.credit.strategies import Pieces, apply_strategies
from runtime.credit.verdicts import PASS_THRESHOLD, Verdict
from runtime.spec.penalties import (
    Binding,
    EarlyStop,
    Fail,
    Length,
    Monitor,
    Multiply,
    Rebalancing,
    Redistribute,
    Replace,
)

# Equal rewards, less their mean, can leave rounding behind.
ZERO = 1e-12


@dataclass(frozen=True, kw_only=True)
class Shaped:
    """A step's rewards and advantages after each stage of shaping. Arrays are by sequence, but for `verdicts`."""

    # Which sequences count as passes, once graders have replaced rewards and strategies have failed some.
    passes: Bools
    # The rewards after those two stages, then after Eq. 2, then after Eq. 4 and the overlong penalty.
    after_fail: Floats
    after_scores: Floats
    after_length: Floats
    # The advantages before Eq. 3, and as the strategies get them.
    centred: Floats
    advantage: Floats
    # After the strategies and before Eq. 5, and in the end. What is not trained on is masked and has advantage 0.
    edited: Pieces
    final: Pieces
    # What Eq. 5 did to the positive and to the negative tokens, if it ran.
    sides: tuple[Side, Side] | None
    # By group.
    verdicts: NDArray[np.str_]
    trained_tokens: Ints
    # In one update from the whole batch.
    token_weight: Floats

    @property
    def accepted(self) -> Bools:
        """Whether each group is trained on."""
        return self.verdicts == Verdict.ACCEPTED

    def mean_advantage(self, pieces: Pieces) -> Floats:
        """Returns each sequence's mean advantage over its trained tokens."""
        totals = np.bincount(pieces.sequence, pieces.advantage * pieces.length, minlength=len(self.advantage))
        return totals / np.maximum(self.trained_tokens, 1)


@dataclass(frozen=True, kw_only=True)
class _Selection:
    """What the group filter decided. The arrays are by group."""

    # By the rewards alone.
    verdicts: NDArray[np.str_]
    # The groups that go on to the later stages, which may be more than were accepted.
    kept: Bools
    # The groups that are trained on even with no advantage.
    needs_no_advantage: Bools


def shape(inputs: StepInputs, bindings: Sequence[Binding]) -> Shaped:
    """Takes a step's rewards through every stage, to the advantage and the weight of each token."""
    active = [binding for binding in bindings if binding.mode == "active" and not isinstance(binding.strategy, Monitor)]

    # Rewards, by sequence.
    replaced, passes = _replace_rewards(inputs, active)
    valid = ~np.isnan(replaced)
    after_fail, passes = _fail_hit_sequences(inputs, active, replaced, passes)
    after_scores = _multiply_by_scores(inputs, active, after_fail, passes)
    selection = _filter_groups(inputs, active, after_scores, passes, valid)
    after_length = after_scores - _length_losses(inputs, active, after_fail, passes, selection)

    # Advantages, by sequence.
    centred = estimate_advantages(after_length, inputs.group, selection.kept[inputs.group], inputs.settings)
    redistributed = _redistribute(inputs, active, centred, after_fail, passes)
    advantage = _apply_objectives(inputs, redistributed)

    # Advantages and weights, by token.
    pieces = apply_strategies(inputs, active, advantage)
    edited, verdicts = _mask_untrained(inputs, pieces, valid & ~masked_as_overlong(inputs), selection)
    trained_tokens = np.bincount(edited.sequence, edited.length * ~edited.masked, len(inputs)).astype(np.int64)
    token_weight = token_weights(inputs, trained_tokens)
    final, sides = _rebalance(active, edited, token_weight)

    return Shaped(
        passes=passes,
        after_fail=after_fail,
        after_scores=after_scores,
        after_length=after_length,
        centred=centred,
        advantage=advantage,
        edited=edited,
        final=final,
        sides=sides,
        verdicts=verdicts,
        trained_tokens=trained_tokens,
        token_weight=token_weight,
    )


def length_loss(inputs: StepInputs, binding: Binding, rewards: Floats, passes: Bools) -> Floats:
    """Returns what a length penalty takes from each sequence's reward."""
    strategy = binding.strategy
    assert isinstance(strategy, Length)
    if strategy.pass_threshold != PASS_THRESHOLD:
        passes = rewards >= strategy.pass_threshold
    losses = length_penalties(rewards, passes, inputs.group, map(inputs.lengths, strategy.metrics), strategy)
    return np.where(inputs.scope(binding), losses, 0.0)


def sequences_hit(inputs: StepInputs, binding: Binding, shaped: Shaped) -> Bools:
    """Says for each sequence whether the binding hits it, whatever the binding's mode.

    The length penalty hits the sequences that it takes reward from, or would. A grader also hits those whose score
    would change their reward or lower their advantage.
    """
    if isinstance(binding.strategy, Length):
        return (length_loss(inputs, binding, shaped.after_fail, shaped.passes) > 0) & shaped.accepted[inputs.group]
    scores = inputs.scores(binding)
    neutral = inputs.reward if isinstance(binding.strategy, Replace) else 1.0
    return _hit_by(inputs, [binding]) | (np.abs(scores - neutral) > ZERO)


def _replace_rewards(inputs: StepInputs, active: Sequence[Binding]) -> tuple[Floats, Bools]:
    """Returns the rewards and the passes, with a grader's score standing in wherever it gave one."""
    rewards = inputs.reward
    passes = inputs.passed
    for binding in active:
        if isinstance(binding.strategy, Replace):
            assert binding.rule is not None
            scores = inputs.scores(binding)
            grader_failed = inputs.scope(binding) & ~inputs.checked(binding.rule.key)
            rewards = np.where(grader_failed | np.isnan(rewards), np.nan, np.where(np.isnan(scores), rewards, scores))
            passes = np.where(np.isnan(scores), passes, scores >= PASS_THRESHOLD)
    return rewards, passes


def _fail_hit_sequences(
    inputs: StepInputs, active: Sequence[Binding], rewards: Floats, passes: Bools
) -> tuple[Floats, Bools]:
    """Returns the rewards and the passes, once each valid sequence that a failing strategy hits has got 0."""
    failing = [binding for binding in active if isinstance(binding.strategy, Fail | EarlyStop | Redistribute)]
    failed = _hit_by(inputs, failing)
    valid = ~np.isnan(rewards)
    return np.where(failed & valid, 0.0, rewards), passes & valid & ~failed


def _multiply_by_scores(inputs: StepInputs, active: Sequence[Binding], rewards: Floats, passes: Bools) -> Floats:
    """Multiplies the reward of each pass by its graders' scores (Eq. 2)."""
    for binding in active:
        if isinstance(binding.strategy, Multiply):
            rewards = multiply_rewards(rewards, passes, inputs.scores(binding), inputs.group)
    return rewards


def _filter_groups(
    inputs: StepInputs, active: Sequence[Binding], rewards: Floats, passes: Bools, valid: Bools
) -> _Selection:
    """Chooses the groups that may have something to teach."""
    verdicts = _filter_by_pass_rate(rewards, passes, inputs.group)
    # A group with a hit stays, or a habit that all of its passes share would never be corrected.
    spared = (np.bincount(inputs.group, _hit_by(inputs, active) & valid) > 0) & (verdicts != Verdict.UNGRADED)
    # A demonstration or a teacher has something to teach whatever the rewards are.
    taught = np.bincount(inputs.group, valid & ~inputs.has_objective("rl")) > 0
    # Without the filter, a group of equal rewards still counts in the means, the KL term and the entropy bonus.
    unfiltered = (verdicts != Verdict.UNGRADED) & (not inputs.settings.filters_groups)
    kept = (verdicts == Verdict.ACCEPTED) | spared | taught | unfiltered
    return _Selection(verdicts=verdicts, kept=kept, needs_no_advantage=taught | unfiltered)


def _length_losses(
    inputs: StepInputs, active: Sequence[Binding], rewards: Floats, passes: Bools, selection: _Selection
) -> Floats:
    """Returns what all the length penalties take from each reward. They cannot revive a rejected group."""
    penalties = [binding for binding in active if isinstance(binding.strategy, Length)]
    total = sum(length_loss(inputs, binding, rewards, passes) for binding in penalties) + overlong_losses(inputs)
    return np.where(selection.kept[inputs.group], total, 0.0)


def _redistribute(
    inputs: StepInputs, active: Sequence[Binding], advantage: Floats, rewards: Floats, passes: Bools
) -> Floats:
    """Moves advantage among each group's passes by its graders' factors (Eq. 3)."""
    for binding in active:
        if isinstance(binding.strategy, Redistribute):
            factors = inputs.scores(binding)
            advantage = redistribute_arrays(advantage, rewards, passes, factors, inputs.group, binding.strategy.cap)
    return advantage


def _apply_objectives(inputs: StepInputs, advantage: Floats) -> Floats:
    """Gives a demonstration or a document an advantage of 1, and scales a distilled rollout's by its outcome weight."""
    is_distilled = inputs.has_objective("distill")
    if is_distilled.any():
        # The trainer adds the teacher's part, token by token.
        advantage = np.where(is_distilled, advantage * inputs.table["outcome_weight"].to_numpy(), advantage)
    return np.where(inputs.has_objective("sft") | inputs.has_objective("documents"), 1.0, advantage)


def _mask_untrained(
    inputs: StepInputs, pieces: Pieces, trainable: Bools, selection: _Selection
) -> tuple[Pieces, NDArray[np.str_]]:
    """Masks the rollouts that are not `trainable` and the groups with nothing to teach, and gives the last verdicts.

    Escalation needs no stage of its own: with all its tokens masked, a context or a sequence is out of the loss.
    """
    kept = selection.kept
    group = inputs.group[pieces.sequence]
    survives = ~pieces.masked & trainable[pieces.sequence] & kept[group]
    has_tokens = np.bincount(group, survives, minlength=len(kept)) > 0
    has_advantage = np.bincount(group, survives & (np.abs(pieces.advantage) > ZERO), minlength=len(kept)) > 0
    teaches = has_advantage | (selection.needs_no_advantage & has_tokens)
    verdicts = np.select(
        [teaches, kept & ~has_tokens, selection.verdicts == Verdict.ACCEPTED],
        [Verdict.ACCEPTED, Verdict.ALL_MASKED, Verdict.ZERO_ADVANTAGE],
        selection.verdicts,
    )
    trained = survives & teaches[group]
    return replace(pieces, advantage=np.where(trained, pieces.advantage, 0.0), masked=~trained), verdicts


def _rebalance(
    active: Sequence[Binding], pieces: Pieces, token_weight: Floats
) -> tuple[Pieces, tuple[Side, Side] | None]:
    """Applies the signed penalties, and keeps the batch's total advantage of each sign (Eq. 5)."""
    limits = next((binding.strategy for binding in active if isinstance(binding.strategy, Rebalancing)), None)
    if limits is None:
        return pieces, None
    mass = pieces.length.astype(np.float64)
    if limits.sums == "prompt-mean":
        mass *= token_weight[pieces.sequence]
    rebalanced, positive, negative = rebalance_arrays(pieces.advantage, pieces.kappa, mass, limits)
    return replace(pieces, advantage=rebalanced), (positive, negative)


def _hit_by(inputs: StepInputs, bindings: Sequence[Binding]) -> Bools:
    hit = np.zeros(len(inputs), dtype=bool)
    for binding in bindings:
        hit[inputs.hits(binding).sequence] = True
    return hit


def _filter_by_pass_rate(rewards: Floats, passes: Bools, group: Ints) -> NDArray[np.str_]:
    """Gives each group a verdict. A group teaches something only if its valid rewards differ."""
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    lowest = np.fmin.reduceat(rewards, starts)
    highest = np.fmax.reduceat(rewards, starts)
    graded = np.bincount(group, ~np.isnan(rewards))
    return np.select(
        [graded < 2, lowest < highest, np.bincount(group, passes) == graded],
        [Verdict.UNGRADED, Verdict.ACCEPTED, Verdict.ALL_PASS],
        Verdict.ALL_FAIL,
    )
