"""Defines the metrics of the trainer's updates, and of its mismatch with the inference engine."""

from runtime.telemetry.definitions.base import Definition


def _clip_share(bound: str, sign: str, side: str) -> Definition:
    meaning = f"The share of loss tokens with a {sign} advantage and a ratio {side} bound."
    return Definition(f"actor/pg_tis_clipfrac_{bound}", f"Clipped: {sign}, {side.split()[0]}", "share", "rate", meaning)


# fmt: off
DEFINITIONS = (
    Definition("partial/0/train_infer_diff/kl", "Engine mismatch at lag 0", "nats", "gauge", "The mismatch on tokens that the current weights sampled. Staleness has no part in it."),
    Definition("partial/<lag>/train_infer_diff/kl", "Engine mismatch, by lag", "nats", "gauge", "The mismatch on loss tokens that were sampled this many steps ago."),
    Definition("partial/<lag>/train_infer_diff/diff_abs_mean", "Engine mismatch, absolute, by lag", "nats", "gauge", "The mean size of the mismatch on loss tokens that were sampled this many steps ago."),
    Definition("partial/<lag>/frac", "Loss tokens, by lag", "share", "rate", "The share of loss tokens that were sampled this many steps ago."),
    Definition("partial/<lag>/entropy_loss", "Entropy, by lag", "nats", "gauge", "The policy's mean entropy at loss tokens that were sampled this many steps ago."),
    Definition("actor/candidate_count", "Candidates", "count", "gauge", "The mean size of the sets that top-k or top-p sampling drew loss tokens from."),
    Definition("actor/candidate_mass", "Candidates' probability", "share", "gauge", "The probability that the trainer gives to a token's candidate set, before renormalising. Averaged over loss tokens."),
    Definition("actor/entropy_loss", "Entropy", "nats", "gauge", "The policy's mean entropy at loss tokens, in nats. It is part of the loss only with an entropy coefficient."),
    Definition("actor/pg_loss", "Policy loss", "number", "gauge", "The loss without the KL term and the entropy bonus. Its value says little; only its gradient is used."),
    Definition("actor/kl_loss", "KL from the reference", "nats", "gauge", "The estimate of the policy's divergence from the model that the run started with, aggregated like the loss and before its coefficient. Logged while that is above 0."),
    Definition("actor/kl_coef", "KL coefficient", "number", "setting", "As used in this step."),
    Definition("actor/entropy_coef", "Entropy coefficient", "number", "setting", "As used in this step."),
    Definition("actor/ppo_kl", "Drift within the step", "nats", "gauge", "A token's log-probability when the step began, less that at its update. Logged when a step has several updates."),
    Definition("actor/mismatch_capped", "Mismatch capped", "share", "rate", "The share of loss tokens that the mismatch correction truncated or masked."),
    Definition("sft/loss", "Imitation loss", "nats", "gauge", "The mean negative log-likelihood of the demonstrations' tokens, before the update."),
    Definition("documents/loss", "Loss on documents", "nats", "gauge", "The mean negative log-likelihood of the documents' tokens, before the update."),
    Definition("distill/<source>/kl", "Divergence from the teacher", "nats", "gauge", "The student's log-probability less the teacher's, averaged over sampled tokens. It estimates the reverse KL."),
    Definition("actor/grad_norm", "Gradient norm", "number", "gauge", "The length of the whole gradient, before clipping. With several updates in a step, the mean of theirs."),
    Definition("actor/lr", "Learning rate", "number", "setting", "As used in this step, after the warm-up and the schedule."),
    Definition("actor/update_skipped", "Update skipped", "count", "flag", "1 if the loss or the gradient of one of the step's updates was not finite, so that it left the weights alone."),
    Definition("actor/pg_tis_clipfrac", "Clipped tokens", "share", "rate", "The share of loss tokens whose ratio was beyond one of the loss's bounds."),
    _clip_share("pos_low", "positive", "below the lower"),
    _clip_share("pos_high", "positive", "above the upper"),
    _clip_share("neg_low", "negative", "below the lower"),
    _clip_share("neg_high", "negative", "above the upper"),
    Definition("train_infer_diff/new_infer/kl", "Engine mismatch", "nats", "gauge", "The sampler's log-probability less the trainer's, averaged over loss tokens."),
    Definition("train_infer_diff/new_infer/diff_abs_mean", "Engine mismatch, absolute", "nats", "gauge", "The mean size of the difference between the sampler's log-probability and the trainer's."),
    Definition("train_infer_diff/new_infer/diff_abs_max", "Engine mismatch, largest", "nats", "gauge", "The largest difference between the sampler's log-probability and the trainer's, at any loss token."),
    Definition("moe/replayed_share", "Routes replayed", "share", "rate", "The share of Contexts that were trained on the experts that sampled them. 0 if replay is off, or the model has no router adapter."),
    Definition("moe/route_flip_rate", "Route flips", "share", "rate", "Of the replayed choices, one for each position and layer, the share that the trainer's router would have made otherwise."),
    Definition("moe/cv", "Expert load: variation", "number", "gauge", "The standard deviation of the tokens that the experts got, over their mean. 0 is an even load. Averaged over layers."),
    Definition("moe/max_over_mean", "Expert load: busiest", "number", "gauge", "The busiest expert's tokens over the mean. Averaged over layers."),
    Definition("moe/cold_share", "Cold experts", "share", "gauge", "The share of experts that got under a tenth of the mean load. Averaged over layers."),
    Definition("moe/layer/<layer>/cv", "Expert load: variation, by layer", "number", "gauge", "The standard deviation of the tokens that the experts got, over their mean. 0 is an even load."),
    Definition("moe/layer/<layer>/max_over_mean", "Expert load: busiest, by layer", "number", "gauge", "The busiest expert's tokens over the mean."),
    Definition("moe/layer/<layer>/cold_share", "Cold experts, by layer", "share", "gauge", "The share of experts that got under a tenth of the mean load."),
    Definition("perf/fused_loss", "Fused loss", "count", "flag", "1 if logits were computed a chunk at a time. 0 if the model's output layer is of a kind that has to run whole."),
    Definition("perf/computed_tokens", "Tokens computed", "tokens", "total", "Positions that the trainer computed, after shared prefixes were merged."),
)
# fmt: on
