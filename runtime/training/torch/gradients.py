"""One micro-batch forward, and backward if a gradient is wanted, with the sampler's routes and candidate sets."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch

from runtime.models.attention import using_own_attention
from runtime.models.families import family_of
from runtime.models.head import Head, split_head
from runtime.models.layers import recompute_layers
from runtime.models.loading import Placement
from runtime.models.media.showing import showing
from runtime.models.replay import FREE, RouterReplay
from runtime.models.routers import ExpertCounter, find_routers
from runtime.spec import RunSpec
from runtime.training.passes import Pass
from runtime.training.torch.encoding import Features
from runtime.training.torch.packing import MicroBatch, features_in_order, forced_routes, shifts_in_order


class Backpropagator:
    """Runs a `transformers` model forward and backward, and counts the tokens that go to each expert."""

    def __init__(self, spec: RunSpec, model: Any, placement: Placement) -> None:
        self._model = model
        self._placement = placement
        self._output_layer = model.get_output_embeddings()
        self._replay = RouterReplay.if_wanted(model, spec.trainer)
        self._is_moe = bool(find_routers(model))
        self._body, self._head = split_head(model)
        self.experts = ExpertCounter(model)
        # Adapters are float32. Every other weight is already in the precision in which it computes.
        self._autocasts = spec.lora.rank is not None and placement.dtype != torch.float32
        if spec.trainer.activation_checkpointing:
            recompute_layers(model)

    def __call__(self, micro_batch: MicroBatch, scorer: Pass, media: Features | None = None) -> None:
        """Runs one micro-batch. If the pass takes a gradient, that is added to those of the weights and of `media`."""
        device = self._placement.device
        dtype = self._placement.dtype
        is_training = scorer.takes_gradient
        counting = self.experts.counting(torch.from_numpy(micro_batch.tokens_at())) if is_training else nullcontext()
        # Outermost, so that the counter sees the experts that were used, and a layer computed again takes the same.
        with self._replaying(micro_batch, scorer), self._attending(), torch.set_grad_enabled(is_training):
            with (
                counting,
                torch.autocast(device.type, dtype, enabled=self._autocasts),
                self._showing(micro_batch, media),
            ):
                features, predictors = micro_batch.logits(self._body)
            loss = scorer.loss(micro_batch.rows, features.to(dtype), predictors, self._current_head())
            if is_training:
                loss.backward()

    def _showing(self, micro_batch: MicroBatch, media: Features | None) -> AbstractContextManager[None]:
        """Returns a context in which the model reads the features of the micro-batch's images and audio."""
        if not any(row.media for row in micro_batch.rows):
            return nullcontext()
        shifts = shifts_in_order(micro_batch)
        on_device = None if shifts is None else torch.from_numpy(shifts).to(self._placement.device)
        return showing(self._model, features_in_order(micro_batch, media or {}), on_device)

    def _attending(self) -> AbstractContextManager[None]:
        """Returns a context in which a model of a known family builds no mask of queries x keys."""
        return using_own_attention(self._model) if family_of(self._model.config.model_type) else nullcontext()

    def _current_head(self) -> Head:
        """Returns the head with the output layer's weight as it is now.

        Under FSDP2 the output layer has its whole weight only between the forward and the backward pass.
        """
        if self._head.weight is None:
            return self._head
        return replace(self._head, weight=self._output_layer.weight, bias=self._output_layer.bias)

    @contextmanager
    def _replaying(self, micro_batch: MicroBatch, scorer: Pass) -> Iterator[None]:
        if not scorer.replays(micro_batch.rows, self._is_moe, self._replay is not None) or self._replay is None:
            yield
            return
        forced = torch.from_numpy(forced_routes(micro_batch, self._replay.shape)).to(self._placement.device)
        with self._replay.routing(forced) as own:
            yield
        first_pass = torch.stack(own[: forced.shape[1]], dim=1)
        differs = (first_pass != forced.sort(dim=-1).values).any(dim=-1)
        scorer.meter.average("moe/route_flip_rate", differs[forced[..., 0] != FREE])
