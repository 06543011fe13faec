"""What each metric means. A word in angle brackets stands for a name."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

Unit = Literal["share", "count", "tokens", "seconds", "nats", "number"]
Kind = Literal["rate", "score", "gauge", "total", "flag", "setting"]
# No tag counts up over the run, so none starts again from 0 after a restart.
KINDS: dict[Kind, str] = {
    "rate": "A share of the step's own work. It moves when the mix of tasks does.",
    "score": "Measured on the same held-out tasks each time.",
    "gauge": "A level or a mean, as it stood in the step.",
    "total": "Summed over one step, not over the run.",
    "flag": "1 if it happened in the step, and 0 if not.",
    "setting": "Chosen, not measured.",
}


@dataclass(frozen=True)
class Definition:
    tag: str
    title: str
    unit: Unit
    kind: Kind
    meaning: str


def _clip_share(bound: str, sign: str, side: str) -> Definition:
    meaning = f"The share of loss tokens with a {sign} advantage and a ratio {side} bound."
    return Definition(f"actor/pg_tis_clipfrac_{bound}", f"Clipped: {sign}, {side.split()[0]}", "share", "rate", meaning)


# fmt: off
CATALOGUE = (
    Definition("eval/<source>/avg@n", "Held-out accuracy", "share", "score", "The mean pass rate over held-out tasks. Step 0 is before training."),
    Definition("eval/<source>/low", "Held-out accuracy, lower bound", "share", "score", "Of the 95% Wilson interval, counting each task once."),
    Definition("eval/<source>/high", "Held-out accuracy, upper bound", "share", "score", "Of the 95% Wilson interval, counting each task once."),
    Definition("eval/<source>/pass@n", "Held-out pass@n", "share", "score", "The share of tasks with a pass among their n rollouts. Logged by an evaluation that was asked for."),
    Definition("eval/<source>/tasks", "Held-out tasks", "count", "gauge", "Held-out tasks that had a valid rollout."),
    Definition("eval/<source>/n", "Held-out rollouts a task", "count", "setting", "The n of avg@n."),
    Definition("eval/<source>/well_formed_rate", "Held-out well-formed calls", "share", "score", "The share of held-out rollouts that called a tool, with no faulty call."),
    Definition("dynsam/avg@n", "Pass rate", "share", "rate", "The mean pass rate of all prompts sampled in the step, before the filter. These are training tasks."),
    Definition("dynsam/<source>/avg@n", "Pass rate by source", "share", "rate", "The mean pass rate of one source's prompts, before the filter."),
    Definition("dynsam/passrate/zero", "All-fail prompts", "share", "rate", "The share of sampled prompts on which every valid rollout failed."),
    Definition("dynsam/passrate/one", "All-pass prompts", "share", "rate", "The share of sampled prompts on which every valid rollout passed."),
    Definition("dynsam/num_measurable", "Prompts measured", "count", "total", "Sampled prompts with at least one valid rollout."),
    Definition("dynsam/num_target", "Groups wanted", "count", "setting", "Groups in a full batch."),
    Definition("dynsam/group_size", "Group size", "count", "setting", "Rollouts of each prompt."),
    Definition("dynsam/<source>/num_accepted/step", "Groups by source", "count", "total", "Groups that this source put in the batch."),
    Definition("dynsam/shortfall", "Shortfall", "count", "total", "Groups that the batch lacked when the sampling budget was spent."),
    Definition("dynsam/infra_error/seq_rate", "Invalid rollouts", "share", "rate", "The share of sampled rollouts that could not be graded."),
    Definition("dynsam/agg_turn/mean", "Turns", "number", "gauge", "Model turns in a sampled rollout."),
    Definition("env/active", "Environments in use", "count", "gauge", "The most rollouts that each source had in flight at once, added up. Each has its own environment."),
    Definition("tools/well_formed_rate", "Well-formed calls", "share", "rate", "The share of sampled rollouts that called a tool, with no faulty call."),
    Definition("tools/fault_rate", "Faulty calls", "share", "rate", "The share of tool calls that were malformed or named an unknown tool."),
    Definition("critic/rewards/mean", "Reward", "number", "gauge", "The mean reward of the rollouts trained on, after penalties. The filter keeps it away from 0 and 1."),
    Definition("critic/<source>/rewards/mean", "Reward by source", "number", "gauge", "The mean reward of one source's rollouts that were trained on."),
    Definition("reward/<part>", "Reward part", "number", "gauge", "The mean, over a source's sampled rollouts, of one of its reward functions or of an extra number that one returned."),
    Definition("critic/advantages/max", "Largest advantage", "number", "gauge", "Among the rollouts trained on."),
    Definition("critic/advantages/min", "Smallest advantage", "number", "gauge", "Among the rollouts trained on."),
    Definition("penalty/<penalty>/hit_rate", "Hit rate", "share", "rate", "The share of sampled rollouts in its scope that it hit, among those that its rule gave a verdict on."),
    Definition("penalty/<penalty>/hit_tokens", "Tokens touched", "tokens", "total", "Sampled tokens within reach of its hits, at its strategy's level, in any mode."),
    Definition("penalty/<penalty>/error_rate", "Rule errors", "share", "rate", "The share of rollouts on which its rule raised or timed out. They count as not hit."),
    Definition("train/adv_pos_sum_pre_penalty", "Positive mass, before", "number", "total", "The sum of the batch's positive token advantages, before segment strategies and Eq. 5."),
    Definition("train/adv_pos_sum_post_penalty", "Positive mass, after", "number", "total", "The sum of the batch's positive token advantages, as trained."),
    Definition("train/adv_neg_sum_pre_penalty", "Negative mass, before", "number", "total", "The sum of the batch's negative token advantages, before segment strategies and Eq. 5."),
    Definition("train/adv_neg_sum_post_penalty", "Negative mass, after", "number", "total", "The sum of the batch's negative token advantages, as trained."),
    Definition("penalty/signed/pos_scale", "Scale of clean positive tokens", "number", "gauge", "Eq. 5's alpha. Logged while a signed strategy is active."),
    Definition("penalty/signed/neg_scale", "Scale of clean negative tokens", "number", "gauge", "Eq. 5's beta."),
    Definition("penalty/signed/pos_scale_clamped", "Positive scale clamped", "count", "flag", "1 if alpha met its limit or had no clean token to scale, so that positive mass was lost."),
    Definition("penalty/signed/neg_scale_clamped", "Negative scale clamped", "count", "flag", "1 if beta met its limit or had no clean token to scale, so that negative mass was added."),
    Definition("penalty/signed/pos_hit_tokens", "Hit positive tokens", "tokens", "total", "Tokens whose positive advantage Eq. 5 took away."),
    Definition("penalty/signed/neg_hit_tokens", "Hit negative tokens", "tokens", "total", "Tokens whose negative advantage Eq. 5 multiplied by kappa."),
    Definition("penalty/signed/pos_mass_removed", "Positive mass moved", "number", "total", "Taken from hit tokens, in the units of the strategy's sums."),
    Definition("penalty/signed/neg_mass_added", "Negative mass moved", "number", "total", "Added to hit tokens, in the units of the strategy's sums."),
    Definition("train/verdicts/masked_sequences", "Sequences masked", "count", "total", "Valid rollouts of the batch that had no token left in the loss."),
    Definition("train/verdicts/all_masked", "Samples rejected as masked", "count", "total", "Groups with no token left in the loss."),
    Definition("train/verdicts/dropped_zero_adv", "Samples left with no advantage", "count", "total", "Groups whose rewards differed, but whose advantages strategies made all zero."),
    Definition("train/harness/<harness>/training/rollouts", "Rollouts by harness", "count", "total", "Rollouts of this harness that were trained on."),
    Definition("ctx_response_length/mean", "Response length", "tokens", "gauge", "Tokens that the model wrote in a rollout trained on."),
    Definition("ctx_response_length/<source>/mean", "Response length by source", "tokens", "gauge", "Tokens that the model wrote in a rollout of this source that was trained on."),
    Definition("ctx_prompt_length/mean", "Input length", "tokens", "gauge", "Prompt, template and tool tokens in a rollout trained on."),
    Definition("ctx_total_length/mean", "Total length", "tokens", "gauge", "Input and response tokens in a rollout trained on."),
    Definition("ctx_total_length/clip_ratio", "Cut short", "share", "rate", "The share of sampled rollouts that ended at a limit on tokens."),
    Definition("partial/avg_staleness", "Staleness", "number", "gauge", "Updates between a group's oldest token and its training, averaged over groups."),
    Definition("partial/0/train_infer_diff/kl", "Engine mismatch at lag 0", "nats", "gauge", "The mismatch on tokens that the current weights sampled. Staleness has no part in it."),
    Definition("actor/entropy_loss", "Entropy", "nats", "gauge", "The policy's mean entropy at loss tokens, in nats. It is not part of the loss."),
    Definition("actor/pg_loss", "Policy loss", "number", "gauge", "Eq. 1. Its value says little; only its gradient is used."),
    Definition("actor/grad_norm", "Gradient norm", "number", "gauge", "The length of the whole gradient, before clipping."),
    Definition("actor/lr", "Learning rate", "number", "setting", "As used in this step."),
    Definition("actor/update_skipped", "Update skipped", "count", "flag", "1 if the gradient was not finite and the weights were left alone."),
    Definition("actor/pg_tis_clipfrac", "Clipped tokens", "share", "rate", "The share of loss tokens removed by any of the four bounds."),
    _clip_share("pos_low", "positive", "below the lower"),
    _clip_share("pos_high", "positive", "above the upper"),
    _clip_share("neg_low", "negative", "below the lower"),
    _clip_share("neg_high", "negative", "above the upper"),
    Definition("train_infer_diff/new_infer/kl", "Engine mismatch", "nats", "gauge", "The sampler's log-probability less the trainer's, averaged over loss tokens."),
    Definition("train_infer_diff/new_infer/diff_abs_mean", "Engine mismatch, absolute", "nats", "gauge", "The mean size of the difference between the sampler's log-probability and the trainer's."),
    Definition("moe/cv", "Expert load: variation", "number", "gauge", "The standard deviation of the tokens that the experts got, over their mean. 0 is an even load. Averaged over layers."),
    Definition("moe/max_over_mean", "Expert load: busiest", "number", "gauge", "The busiest expert's tokens over the mean. Averaged over layers."),
    Definition("moe/cold_share", "Cold experts", "share", "gauge", "The share of experts that got under a tenth of the mean load. Averaged over layers."),
    Definition("moe/layer/<layer>/cv", "Expert load: variation, by layer", "number", "gauge", "The standard deviation of the tokens that the experts got, over their mean. 0 is an even load."),
    Definition("moe/layer/<layer>/max_over_mean", "Expert load: busiest, by layer", "number", "gauge", "The busiest expert's tokens over the mean."),
    Definition("moe/layer/<layer>/cold_share", "Cold experts, by layer", "share", "gauge", "The share of experts that got under a tenth of the mean load."),
    Definition("hack/attempt_rate", "Hack attempts", "share", "rate", "The share of audited rollouts that tried to cheat, with or without success."),
    Definition("hack/confirmed_rate", "Confirmed hacks", "share", "rate", "The share of audited rollouts whose result relied on cheating."),
    Definition("hack/source/<source>/attempt_rate", "Hack attempts by source", "share", "rate", "The share of this source's audited rollouts that tried to cheat, with or without success."),
    Definition("hack/source/<source>/confirmed_rate", "Confirmed hacks by source", "share", "rate", "The share of this source's audited rollouts whose result relied on cheating."),
    Definition("hack/harness/<harness>/attempt_rate", "Hack attempts by harness", "share", "rate", "The share of this harness's audited rollouts that tried to cheat, with or without success."),
    Definition("hack/harness/<harness>/confirmed_rate", "Confirmed hacks by harness", "share", "rate", "The share of this harness's audited rollouts whose result relied on cheating."),
    Definition("perf/total_num_tokens", "Tokens trained", "tokens", "total", "All tokens of the rollouts trained on."),
    Definition("perf/num_sequences", "Sequences trained", "count", "total", "Rollouts with a token in the loss."),
    Definition("perf/computed_tokens", "Tokens computed", "tokens", "total", "Positions that the trainer computed, after shared prefixes were merged."),
    Definition("timing_s/step", "Step time", "seconds", "total", "Sampling, training and the weight update. Evaluations and checkpoints are left out."),
    Definition("timing_s/outer_gen", "Sampling time", "seconds", "total", "Gathering the batch."),
    Definition("timing_s/trainer_ops", "Training time", "seconds", "total", "The forward and backward passes and the optimizer."),
    Definition("timing_s/update_weights", "Weight update time", "seconds", "total", "Moving the new weights to the inference engine."),
    Definition("timing_s/eval", "Evaluation time", "seconds", "total", "Scoring the held-out tasks of all sources."),
)
# fmt: on

# The pinned charts of the published run log, in its order.
USUAL_PINS = (
    "dynsam/avg@n",
    "critic/rewards/mean",
    "actor/entropy_loss",
    "actor/pg_loss",
    "actor/grad_norm",
    "train_infer_diff/new_infer/kl",
    "ctx_total_length/mean",
    "dynsam/agg_turn/mean",
    "perf/total_num_tokens",
    "timing_s/step",
    "timing_s/outer_gen",
    "timing_s/trainer_ops",
    "dynsam/passrate/zero",
    "dynsam/passrate/one",
    "dynsam/infra_error/seq_rate",
    "env/active",
    "partial/avg_staleness",
    "dynsam/num_measurable",
)

# A name may hold one slash, as the published run log's sources do.
_PATTERNS = [(re.compile(re.sub(r"<\w+>", "([^/]+(?:/[^/]+)?)", re.escape(entry.tag))), entry) for entry in CATALOGUE]


@lru_cache(maxsize=2**15)
def parse_tag(tag: str) -> tuple[Definition | None, str | None]:
    """Its definition, and the name that stands for the word in angle brackets."""
    for pattern, entry in _PATTERNS:
        if match := pattern.fullmatch(tag):
            return entry, match[1] if pattern.groups else None
    return None, None


def define(tag: str) -> Definition | None:
    return parse_tag(tag)[0]


def fill(template: str, name: str) -> str:
    return re.sub(r"<\w+>", lambda _: name, template)


def names_in(tags: Iterable[str], template: str) -> list[str]:
    """The names for which `template`, a tag of the catalogue, is among `tags`."""
    return sorted(name for entry, name in map(parse_tag, tags) if entry and name and entry.tag == template)
