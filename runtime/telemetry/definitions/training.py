from runtime.telemetry.definitions.base import Definition


def _clip_share(bound: str, sign: str, side: str) -> Definition:
    meaning = f"The share of loss tokens with a {sign} advantage and a ratio {side} bound."
    return Definition(f"actor/pg_tis_clipfrac_{bound}", f"Clipped: {sign}, {side.split()[0]}", "share", "rate", meaning)


# fmt: off
DEFINITIONS = (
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
    Definition("perf/computed_tokens", "Tokens computed", "tokens", "total", "Positions that the trainer computed, after shared prefixes were merged."),
)
# fmt: on
