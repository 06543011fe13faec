"""One micro-batch forward and backward, with the sampler's routes and candidate sets."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from runtime.errors import InputError
from runtime.models.head import split_head
from runtime.models.loading import Placement
from runtime.models.replay import FREE, RouterReplay
from runtime.models.routers import ExpertCounter, find_routers
from runtime.porter.rows import WHOLE_VOCABULARY, Row
from runtime.spec import RunSpec
from runtime.spec.schema import ClipSpec
from runtime.training.fused import Targets, fused_loss
from runtime.training.loss import UNKNOWN_LAG, LossMeter, Objective
from runtime.training.torch.packing import MicroBatch, forced_routes


class Backpropagator:
    def __init__(self, spec: RunSpec, model: Any, placement: Placement) -> None:
        self._spec, self._placement = spec, placement
        self._replay = RouterReplay.if_wanted(model, spec.trainer)
        self._is_moe = bool(find_routers(model))
        self._body, self._head = split_head(model)
        self.experts = ExpertCounter(model)

    def __call__(self, micro_batch: MicroBatch, clip: ClipSpec, version: int | None, meter: LossMeter) -> None:
        """Adds to the weights' gradients."""
        rows, device, dtype = micro_batch.rows, self._placement.device, self._placement.dtype
        columns = zip(*((row.tokens[row.loss_positions], _lags(row, version)) for row in rows), strict=True)
        tokens, lags = (torch.from_numpy(np.concatenate(column)).to(device) for column in columns)
        objective = Objective.of(rows, device)
        with (
            self._replaying(micro_batch, meter),  # First, so that the counter sees the experts that were used.
            self.experts.counting(torch.from_numpy(micro_batch.tokens_at())),
            torch.autocast(device.type, dtype, enabled=dtype != torch.float32),
        ):
            features, predictors = micro_batch.logits(self._body, dtype)
        candidates = self._candidates(rows)
        loss, scores = fused_loss(
            features.to(dtype),
            self._head,
            Targets(tokens, predictors, candidates),
            lambda logprobs, at: objective.loss(logprobs, clip, at).loss,
            self._spec.sampling.temperature,
            self._spec.trainer.loss_chunk_tokens,
        )
        loss.backward()
        log_ratio = (scores.logprobs - objective.sampling_logprobs).masked_fill(objective.is_demonstration, 0)
        meter.add(objective.loss(scores.logprobs, clip), log_ratio, scores.entropy, lags)
        meter.average("sft/loss", -scores.logprobs[objective.is_demonstration])
        meter.average("perf/fused_loss", torch.tensor(self._head.weight is not None))
        if candidates:
            meter.average("actor/candidate_count", torch.tensor([len(ids) for ids in candidates if len(ids)]))
            meter.average("actor/candidate_mass", scores.candidate_mass)

    def _candidates(self, rows: list[Row]) -> list[Any] | None:
        if self._spec.trainer.candidate_replay == "off" or not any(row.candidates for row in rows):
            return None
        return [ids for row in rows for ids in row.candidates or [WHOLE_VOCABULARY] * len(row.loss_positions)]

    @contextmanager
    def _replaying(self, micro_batch: MicroBatch, meter: LossMeter) -> Iterator[None]:
        has_routes = [self._replay is not None and row.routes is not None for row in micro_batch.rows]
        if self._spec.trainer.routing_replay == "on" and not all(
            has or row.is_demonstration for has, row in zip(has_routes, micro_batch.rows, strict=True)
        ):
            raise InputError(
                "trainer.routing_replay is 'on', but the inference engine gave no routes. Set it to 'off'."
            )
        if self._is_moe:
            meter.average("moe/replayed_share", torch.tensor(has_routes))
        if self._replay is None or not any(has_routes):
            yield
            return
        forced = torch.from_numpy(forced_routes(micro_batch, self._replay.shape)).to(self._placement.device)
        with self._replay.routing(forced) as own:
            yield
        differs = (torch.stack(own, dim=1) != forced.sort(dim=-1).values).any(dim=-1)
        meter.average("moe/route_flip_rate", differs[forced[..., 0] != FREE])


def _lags(row: Row, version: int | None) -> Any:
    if version is None or row.versions is None:
        return np.full(len(row.loss_positions), UNKNOWN_LAG)
    return version - row.versions
