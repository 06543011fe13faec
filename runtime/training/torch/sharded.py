"""The built-in trainer's model, sharded over several devices by FSDP2."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist

from runtime.models.experts import expert_weights
from runtime.models.loading import Placement
from runtime.models.lora import adapter_parameters, plain_name
from runtime.models.masks import can_share_prefixes
from runtime.models.media.encoder import Encoder
from runtime.models.media.protocol import MediaProcessor
from runtime.models.replay import RouterReplay
from runtime.models.transformers_compat import as_published, stays_in_float32
from runtime.spec import RunSpec
from runtime.training.parts import Part, share_out
from runtime.training.passes import Pass
from runtime.training.porter.encoding import RoundMedia
from runtime.training.porter.rows import Row
from runtime.training.stored_weights import StoredWeights
from runtime.training.torch.encoding import Encoding, Features
from runtime.training.torch.gradients import Backpropagator
from runtime.training.torch.packing import Blank, MicroBatch, pack_padded, pack_trees
from runtime.training.torch.shards import Shards, shard_model


class FsdpModel:
    """The `ShardedModel` of FSDP2.

    Each layer is held and gathered in the precision in which it computes, and its gradients are summed in float32.
    """

    def __init__(self, spec: RunSpec, meta_model: Any, placement: Placement) -> None:
        self._spec = spec
        self._placement = placement
        self.data_rank = dist.get_rank()
        # FSDP2 changes a model's class, by which transformers finds how its weights are stored.
        self._plain = _with_computed_buffers(deepcopy(meta_model))
        RouterReplay.if_wanted(meta_model, spec.trainer)  # Any refusal comes now, and not after the first batch.
        in_float32 = {weight for name, weight in meta_model.named_parameters() if stays_in_float32(meta_model, name)}
        self.module = self._adapted(meta_model)
        adapters = adapter_parameters(self.module)
        shard_model(self.module, placement, in_float32 | set(adapters.values()))
        weights = {plain_name(name): weight for name, weight in self.module.named_parameters() if name not in adapters}
        self._shards = Shards(weights, placement.device, expert_weights(self._plain))

    def read(self, url: str) -> dict[Part, torch.Tensor]:
        stored = self._open(url)
        return {part: stored.read(part) for part in self._shards.owned}

    def assign(self, weight_of: Callable[[Part], torch.Tensor]) -> None:
        self._shards.assign(weight_of)

    def compute(self, micro_batches: Iterator[list[Row]], count: int, scorer: Pass) -> int:
        with self._computing():
            return self._run(self._packed(micro_batches, count), scorer)

    def compute_with_media(
        self, rounds: Iterator[tuple[list[Row], RoundMedia]], processor: MediaProcessor, scorer: Pass
    ) -> int:
        encoder = Encoder(processor, self.module)
        encoding = Encoding(self._spec, encoder, self._placement, self.data_rank, dist.get_world_size())
        computed = 0
        with self._computing():
            for rows, media in rounds:
                with encoding.features(media, scorer.takes_gradient) as features:
                    computed += self._run(self._packed(iter([rows]), 1), scorer, features)
        return computed

    def gradients(self) -> dict[Part, torch.Tensor]:
        return self._shards.gradients()

    def on_disk(self, weights: dict[Part, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Gives each block of weights to one rank to write, because some families store several as one tensor."""
        blocks: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for name, weight in self._plain.named_parameters():
            blocks[name.rsplit(".", 2)[0]][name] = weight.numel()
        totals = {block: sum(sizes.values()) for block, sizes in blocks.items()}
        stored = as_published(self._plain, self._stored_buffers()) if self.data_rank == 0 else {}
        for block, writer in share_out(totals, list(range(dist.get_world_size()))).items():
            wholes = {name: self._shards.collect(name, weights, writer) for name in blocks[block]}
            if writer == self.data_rank:
                stored |= as_published(self._plain, wholes)
        return stored

    def expert_load(self) -> dict[int, list[int]]:
        return self._backpropagator.experts.take() if "_backpropagator" in vars(self) else {}

    @cached_property
    def _backpropagator(self) -> Backpropagator:
        """The forward and backward pass. It tries the model out, so it is made only once that has its weights."""
        return Backpropagator(self._spec, self.module, self._placement)

    @contextmanager
    def _computing(self) -> Iterator[None]:
        self._shards.forget_gradients()
        try:
            yield
        finally:
            # Only a backward pass would do this, and `assign` does not reach a weight that stays gathered.
            self.module.reshard()

    def _run(self, packed: Iterator[MicroBatch], scorer: Pass, media: Features | None = None) -> int:
        """Runs micro-batches in step with the other ranks, and returns the positions that this one computed."""
        backpropagate = self._backpropagator
        computed = 0
        # How far rows merge differs from rank to rank, but all must take part in every pass.
        while self._any_has(micro_batch := next(packed, None)):
            backpropagate(micro_batch or Blank(), scorer, media)
            computed += micro_batch.size if micro_batch else 0
        return computed

    def _adapted(self, meta_model: Any) -> Any:
        """Returns the module that is sharded and computes."""
        return meta_model

    def _open(self, url: str) -> StoredWeights:
        """Opens a model's folder, and fills the buffers, which every rank has whole."""
        stored = StoredWeights(url, self._plain)
        stored_names = self._plain.state_dict().keys()
        for own_name, buffer in self.module.named_buffers():
            name = plain_name(own_name)
            buffer.copy_(stored.read(Part(name)) if name in stored_names else self._plain.get_buffer(name))
        return stored

    def _stored_buffers(self) -> dict[str, torch.Tensor]:
        stored_names = self._plain.state_dict().keys()
        return {
            name: buffer.to("cpu", copy=True) for name, buffer in self.module.named_buffers() if name in stored_names
        }

    def _packed(self, micro_batches: Iterator[list[Row]], count: int) -> Iterator[MicroBatch]:
        pack = pack_trees if can_share_prefixes(self.module.config) else pack_padded
        unfilled = None
        for done, rows in enumerate(micro_batches, 1):
            packed = pack(rows, self._spec.trainer.micro_batch_tokens, unfilled)
            unfilled = packed.pop() if packed and done < count else None
            yield from packed

    def _any_has(self, micro_batch: MicroBatch | None) -> bool:
        count = torch.tensor(int(micro_batch is not None), device=self._placement.device)
        dist.all_reduce(count)
        return bool(count)


def _with_computed_buffers(meta_model: Any) -> Any:
    """Gives a model with no weights the buffers that no file holds, such as its rotary frequencies."""
    for module in meta_model.modules():
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, torch.empty_like(buffer, device="cpu"))
    meta_model.initialize_weights()
    return meta_model
