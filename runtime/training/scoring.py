"""From a micro-batch's features to its loss and statistics, for every trainer."""

import numpy as np
import torch
from numpy.typing import NDArray

from runtime.models.head import Head
from runtime.spec import RunSpec
from runtime.training.fused import Scores, Targets, fused_loss
from runtime.training.loss_meter import UNKNOWN_LAG
from runtime.training.measuring import Measurements
from runtime.training.objective import Objective
from runtime.training.passes import Pass, joined
from runtime.training.porter.rows import Row
from runtime.training.protocol import UpdateSettings
from runtime.training.signals import TokenSignals


class Scorer(Pass):
    """Computes the loss of each micro-batch of one update."""

    takes_gradient = True

    def __init__(
        self, spec: RunSpec, settings: UpdateSettings, version: int | None, measurements: Measurements
    ) -> None:
        """`version` is that of the weights that the step began with."""
        super().__init__(spec)
        self._version = version
        self._objective = Objective(spec, settings)
        self._old = measurements.of(version, "old")
        self._reference = measurements.of(version, "reference")

    def loss(self, rows: list[Row], features: torch.Tensor, predictors: torch.Tensor, head: Head) -> torch.Tensor:
        targets = self.targets(rows, predictors)
        signals = TokenSignals.of(rows, self._old, self._reference, features.device)
        loss, scores = fused_loss(
            features,
            head,
            targets,
            lambda logprobs, tokens: self._objective.loss(logprobs, signals.at(tokens)),
            self.spec.sampling.temperature,
            self.spec.trainer.loss_chunk_tokens,
            self._objective.entropy_weights(signals),
        )
        if len(targets.tokens):
            self._record(rows, signals, scores, loss)
            self._record_candidates(rows, targets, scores)
            self.meter.average("perf/fused_loss", torch.tensor(head.weight is not None))
        return loss

    def _record(self, rows: list[Row], signals: TokenSignals, scores: Scores, loss: torch.Tensor) -> None:
        meter = self.meter
        terms = self._objective.terms(scores.logprobs, signals)
        lags = joined([self._lags(row) for row in rows], loss.device)
        meter.add(loss, terms.policy, terms.mismatch, scores.entropy, lags)
        is_document = joined([np.full(len(row.loss_positions), row.is_document) for row in rows], loss.device)
        meter.average("sft/loss", -scores.logprobs[signals.is_demonstration & ~is_document])
        meter.average("documents/loss", -scores.logprobs[is_document])
        if terms.kl is not None:
            meter.add_up("actor/kl_loss", terms.kl)
        if terms.is_capped is not None:
            meter.average("actor/mismatch_capped", terms.is_capped)
        drift = signals.old_logprobs - scores.logprobs
        meter.average("actor/ppo_kl", drift[~drift.isnan() & ~signals.is_demonstration])

    def _record_candidates(self, rows: list[Row], targets: Targets, scores: Scores) -> None:
        if targets.candidates:
            counts = [len(ids) for ids in targets.candidates if len(ids)]
            self.meter.average("actor/candidate_count", torch.tensor(counts))
            recorded = [np.full(len(row.loss_positions), bool(row.candidates)) for row in rows]
            self.meter.average("actor/candidate_mass", scores.candidate_mass[joined(recorded, targets.tokens.device)])

    def _lags(self, row: Row) -> NDArray[np.int64]:
        if self._version is None or row.versions is None:
            return np.full(len(row.loss_positions), UNKNOWN_LAG)
        return self._version - row.versions
