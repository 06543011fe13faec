"""What each metric means. `<source>` and `<penalty>` stand for names."""

import re
from dataclasses import dataclass
from typing import Literal

Unit = Literal["share", "count", "seconds", "number"]


@dataclass(frozen=True)
class Definition:
    tag: str
    title: str
    unit: Unit
    meaning: str


def _clip_share(bound: str, sign: str, side: str) -> Definition:
    meaning = f"The share of loss tokens with a {sign} advantage and a ratio {side} bound."
    return Definition(f"actor/pg_tis_clipfrac_{bound}", f"Clipped: {sign}, {side.split()[0]}", "share", meaning)


# fmt: off
CATALOGUE = (
    Definition("eval/<source>/avg@n", "Held-out accuracy", "share", "The mean pass rate over held-out tasks. Step 0 is before training."),
    Definition("eval/<source>/low", "Held-out accuracy, lower bound", "share", "Of the 95% Wilson interval, counting each task once."),
    Definition("eval/<source>/high", "Held-out accuracy, upper bound", "share", "Of the same interval."),
    Definition("eval/<source>/tasks", "Held-out tasks", "count", "Held-out tasks that had a valid rollout."),
    Definition("eval/<source>/well_formed_rate", "Held-out well-formed calls", "share", "The share of held-out rollouts that called a tool, with no faulty call."),
    Definition("dynsam/avg@n", "Pass rate", "share", "The mean pass rate of all prompts sampled in the step, before the filter. These are training tasks."),
    Definition("dynsam/<source>/avg@n", "Pass rate by source", "share", "The same for one source."),
    Definition("dynsam/passrate/zero", "All-fail prompts", "share", "The share of sampled prompts on which every valid rollout failed."),
    Definition("dynsam/passrate/one", "All-pass prompts", "share", "The share of sampled prompts on which every valid rollout passed."),
    Definition("dynsam/num_measurable", "Prompts measured", "count", "Sampled prompts with at least one valid rollout."),
    Definition("dynsam/num_target", "Groups wanted", "count", "Groups in a full batch."),
    Definition("dynsam/<source>/num_accepted/step", "Groups by source", "count", "Groups that this source put in the batch."),
    Definition("dynsam/shortfall", "Shortfall", "count", "Groups that the batch lacked when the sampling budget was spent."),
    Definition("dynsam/infra_error/seq_rate", "Invalid rollouts", "share", "The share of sampled rollouts that could not be graded."),
    Definition("dynsam/agg_turn/mean", "Turns", "number", "Model turns in a sampled rollout."),
    Definition("tools/well_formed_rate", "Well-formed calls", "share", "The share of sampled rollouts that called a tool, with no faulty call."),
    Definition("tools/fault_rate", "Faulty calls", "share", "The share of tool calls that were malformed or named an unknown tool."),
    Definition("critic/rewards/mean", "Reward", "number", "The mean reward of the rollouts trained on, after penalties. The filter keeps it away from 0 and 1."),
    Definition("critic/advantages/max", "Largest advantage", "number", "Among the rollouts trained on."),
    Definition("critic/advantages/min", "Smallest advantage", "number", "Among the rollouts trained on."),
    Definition("penalty/<penalty>/hit_rate", "Hit rate", "share", "The share of sampled rollouts in its scope that it hit, among those that its rule gave a verdict on."),
    Definition("penalty/<penalty>/hit_tokens", "Tokens touched", "count", "Sampled tokens within reach of its hits, at its strategy's level, in any mode."),
    Definition("penalty/<penalty>/error_rate", "Rule errors", "share", "The share of rollouts on which its rule raised or timed out. They count as not hit."),
    Definition("train/adv_pos_sum_pre_penalty", "Positive mass, before", "number", "The sum of the batch's positive token advantages, before segment strategies and Eq. 5."),
    Definition("train/adv_pos_sum_post_penalty", "Positive mass, after", "number", "The same, as trained."),
    Definition("train/adv_neg_sum_pre_penalty", "Negative mass, before", "number", "The sum of the batch's negative token advantages, before segment strategies and Eq. 5."),
    Definition("train/adv_neg_sum_post_penalty", "Negative mass, after", "number", "The same, as trained."),
    Definition("penalty/signed/pos_scale", "Scale of clean positive tokens", "number", "Eq. 5's alpha. Logged while a signed strategy is active."),
    Definition("penalty/signed/neg_scale", "Scale of clean negative tokens", "number", "Eq. 5's beta."),
    Definition("penalty/signed/pos_scale_clamped", "Positive scale clamped", "count", "1 if alpha met its limit or had no clean token to scale, so that positive mass was lost."),
    Definition("penalty/signed/neg_scale_clamped", "Negative scale clamped", "count", "1 if beta met its limit or had no clean token to scale, so that negative mass was added."),
    Definition("penalty/signed/pos_hit_tokens", "Hit positive tokens", "count", "Tokens whose positive advantage Eq. 5 took away."),
    Definition("penalty/signed/neg_hit_tokens", "Hit negative tokens", "count", "Tokens whose negative advantage Eq. 5 multiplied by kappa."),
    Definition("penalty/signed/pos_mass_removed", "Positive mass moved", "number", "Taken from hit tokens, in the units of the strategy's sums."),
    Definition("penalty/signed/neg_mass_added", "Negative mass moved", "number", "Added to hit tokens, in the units of the strategy's sums."),
    Definition("train/verdicts/masked_sequences", "Sequences masked", "count", "Valid rollouts of the batch that had no token left in the loss."),
    Definition("train/verdicts/all_masked", "Samples rejected as masked", "count", "Groups with no token left in the loss."),
    Definition("train/verdicts/dropped_zero_adv", "Samples left with no advantage", "count", "Groups whose rewards differed, but whose advantages strategies made all zero."),
    Definition("ctx_response_length/mean", "Response length", "number", "Tokens that the model wrote in a rollout trained on."),
    Definition("ctx_prompt_length/mean", "Input length", "number", "Prompt, template and tool tokens in a rollout trained on."),
    Definition("ctx_total_length/mean", "Total length", "number", "Input and response tokens in a rollout trained on."),
    Definition("ctx_total_length/clip_ratio", "Cut short", "share", "The share of sampled rollouts that ended at a limit on tokens."),
    Definition("partial/avg_staleness", "Staleness", "number", "Updates between a group's oldest token and its training, averaged over groups."),
    Definition("actor/entropy_loss", "Entropy", "number", "The policy's mean entropy at loss tokens, in nats. It is not part of the loss."),
    Definition("actor/pg_loss", "Policy loss", "number", "Eq. 1. Its value says little; only its gradient is used."),
    Definition("actor/grad_norm", "Gradient norm", "number", "Before clipping."),
    Definition("actor/lr", "Learning rate", "number", "As used in this step."),
    Definition("actor/update_skipped", "Update skipped", "count", "1 if the gradient was not finite and the weights were left alone."),
    Definition("actor/pg_tis_clipfrac", "Clipped tokens", "share", "The share of loss tokens removed by any of the four bounds."),
    _clip_share("pos_low", "positive", "below the lower"),
    _clip_share("pos_high", "positive", "above the upper"),
    _clip_share("neg_low", "negative", "below the lower"),
    _clip_share("neg_high", "negative", "above the upper"),
    Definition("train_infer_diff/new_infer/kl", "Engine mismatch", "number", "The sampler's log-probability less the trainer's, averaged over loss tokens."),
    Definition("train_infer_diff/new_infer/diff_abs_mean", "Engine mismatch, absolute", "number", "The mean size of that difference."),
    Definition("perf/total_num_tokens", "Tokens trained", "count", "All tokens of the rollouts trained on."),
    Definition("perf/computed_tokens", "Tokens computed", "count", "Positions that the trainer computed, after shared prefixes were merged."),
    Definition("timing_s/step", "Step time", "seconds", "Sampling, training and the weight update. Evaluations and checkpoints are left out."),
    Definition("timing_s/outer_gen", "Sampling time", "seconds", "Gathering the batch."),
    Definition("timing_s/trainer_ops", "Training time", "seconds", "The forward and backward passes and the optimizer."),
    Definition("timing_s/update_weights", "Weight update time", "seconds", "Moving the new weights to the inference engine."),
    Definition("timing_s/eval", "Evaluation time", "seconds", "All sources together."),
)
# fmt: on

_PATTERNS = [(re.compile(re.sub(r"<\w+>", "[^/]+", re.escape(entry.tag))), entry) for entry in CATALOGUE]


def define(tag: str) -> Definition | None:
    return next((entry for pattern, entry in _PATTERNS if pattern.fullmatch(tag)), None)
