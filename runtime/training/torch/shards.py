"""Whole parts at their owners, and FSDP2's shards of them at the ranks that compute.

A shard is in the precision in which the model computes, so the only float32 copy of a weight is its owner's master.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from math import ceil
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard

from runtime.models.experts import expert_weights
from runtime.models.layers import find_layers
from runtime.models.loading import Placement
from runtime.models.media.encoder import encoder_weights
from runtime.training.parts import Part, share_out


def shard_model(model: Any, placement: Placement, in_float32: set[torch.nn.Parameter]) -> None:
    """Shards a model that has no weights yet, and gives it memory on the device.

    The weights in `in_float32`, such as adapters, are small. They stay whole on every rank, because a unit of FSDP2
    has only one precision. An image or audio encoder stays whole too, so that each rank can encode its own items.
    """
    ranks = dist.get_world_size()
    stacks = {model.get_parameter(name) for name in expert_weights(model)}
    for weight in set(model.parameters()) - in_float32:
        weight.data = weight.data.to(placement.dtype)

    in_encoder = encoder_weights(model)

    def split_of(weight: torch.nn.Parameter) -> Shard:
        # FSDP2 would pad eight experts to as many as there are ranks, and leave most ranks with none.
        is_split_by_rows = weight in stacks and len(weight) % ranks and not weight.shape[1] % ranks
        return Shard(1 if is_split_by_rows else 0)

    make_unit = partial(
        fully_shard,
        mesh=init_device_mesh(placement.device.type, (ranks,)),
        mp_policy=MixedPrecisionPolicy(placement.dtype, reduce_dtype=torch.float32, cast_forward_inputs=False),
        shard_placement_fn=split_of,
        ignored_params=in_float32 | in_encoder,
    )
    embeddings = model.get_input_embeddings()
    if sum(weight is embeddings.weight for _, weight in model.named_parameters(remove_duplicate=False)) == 1:
        make_unit(embeddings)
    for layer in reversed(find_layers(model)):
        if in_encoder.isdisjoint(layer.parameters()):
            make_unit(layer)
    # The loss uses the output layer after the forward pass.
    make_unit(model, reshard_after_forward=False)
    model.to_empty(device=placement.device)


class Shards:
    """Moves some of a sharded model's weights from their owners to the ranks, and their gradients back.

    Each expert of a stack is a part of its own. Where a rank's shard is whole experts, it owns those, and they never
    move. All ranks call each method together.
    """

    def __init__(
        self, weights: Mapping[str, torch.nn.Parameter], device: torch.device, stacks: Collection[str] = ()
    ) -> None:
        self._weights = weights
        self._device = device
        self._rank = dist.get_rank()
        self._ranks = dist.get_world_size()
        # The place of each expert that never moves, in its owner's shard.
        self._at_home: dict[Part, int] = {}
        homes: dict[Part, int] = {}
        sizes: dict[Part, int] = {}
        for name, weight in weights.items():
            parts = [Part(name, expert) for expert in range(len(weight))] if name in stacks else [Part(name)]
            if name in stacks and isinstance(weight, DTensor) and weight.placements == (Shard(0),):
                for expert, part in enumerate(parts):
                    homes[part], self._at_home[part] = divmod(expert, ceil(len(parts) / self._ranks))
            else:
                sizes |= dict.fromkeys(parts, weight.numel() // len(parts))
        owners = homes | share_out(sizes, list(range(self._ranks)))
        # By weight, the owner of each of its parts.
        self._owners: dict[str, dict[Part, int]] = {name: {} for name in weights}
        for part, owner in owners.items():
            self._owners[part.name][part] = owner
        self.owned = [part for parts in self._owners.values() for part in parts if owners[part] == self._rank]
        self._sums: dict[str, torch.Tensor] = {}
        for name, weight in weights.items():
            if weight.requires_grad:
                weight.register_post_accumulate_grad_hook(partial(self._add_to_sum, name))

    @torch.no_grad()
    def assign(self, weight_of: Callable[[Part], torch.Tensor]) -> None:
        """Fills each rank's shards from the parts' owners."""
        for name, weight in self._weights.items():
            local = _local(weight)
            for part, owner in self._owners[name].items():
                is_own = owner == self._rank
                if part in self._at_home:
                    if is_own:
                        local[self._at_home[part]].copy_(weight_of(part))
                elif isinstance(weight, DTensor):
                    self._scatter(part, weight_of(part) if is_own else None, _piece(local, part))
                else:
                    piece = _piece(local, part)
                    dist.broadcast(piece.copy_(weight_of(part)) if is_own else piece, owner)

    def forget_gradients(self) -> None:
        """Frees the gradients, of which a pass that failed may have left some."""
        self._sums = {}

    def gradients(self) -> dict[Part, torch.Tensor]:
        """Returns the float32 gradient of each part that this rank owns, summed over all ranks."""
        owned = {}
        for name in self._with_gradient():
            weight = self._weights[name]
            local = (
                self._sums.pop(name) if name in self._sums else torch.zeros_like(_local(weight), dtype=torch.float32)
            )
            if isinstance(weight, DTensor):
                local.mul_(self._ranks)  # FSDP2 takes the mean over ranks.
            else:
                dist.all_reduce(local)
            for part, owner in self._owners[name].items():
                if part in self._at_home:
                    gradient = local[self._at_home[part]] if owner == self._rank else None
                elif isinstance(weight, DTensor):
                    gradient = self._gather(part, _piece(local, part), owner)
                else:
                    gradient = _piece(local, part)
                if gradient is not None and owner == self._rank:
                    owned[part] = gradient
        return owned

    @torch.no_grad()
    def whole(self, name: str, receiver: int) -> torch.Tensor | None:
        """Returns, at one rank, a matrix as the model computes with it."""
        weight = self._weights[name]
        if isinstance(weight, DTensor):
            return self._gather(Part(name), weight.to_local(), receiver)
        return weight.to(self._device) if receiver == self._rank else None

    def collect(self, name: str, owned: Mapping[Part, torch.Tensor], receiver: int) -> torch.Tensor | None:
        """Returns, in one rank's main memory, a float32 weight that is put together from the parts of its owners."""
        weight = self._weights[name]
        whole = torch.empty(weight.shape, dtype=torch.float32) if receiver == self._rank else None
        for part, owner in self._owners[name].items():
            if whole is None:
                if owner == self._rank:
                    dist.send(owned[part].to(self._device).contiguous(), receiver)
            elif owner == self._rank:
                _piece(whole, part).copy_(owned[part])
            else:
                arrived = torch.empty_like(_piece(whole, part), device=self._device)
                dist.recv(arrived, owner)
                _piece(whole, part).copy_(arrived)
        return whole

    @torch.no_grad()
    def _add_to_sum(self, name: str, weight: torch.Tensor) -> None:
        """Adds a micro-batch's gradient to a float32 sum. FSDP2 would add them up in the shard's own precision."""
        assert weight.grad is not None
        gradient = _local(weight.grad)
        weight.grad = None
        self._sums[name] = self._sums[name].add_(gradient) if name in self._sums else gradient.float()

    def _with_gradient(self) -> list[str]:
        """Returns the weights of which any rank has a gradient."""
        counts = torch.tensor([name in self._sums for name in self._weights], dtype=torch.int32, device=self._device)
        dist.all_reduce(counts)
        return [name for name, count in zip(self._weights, counts.tolist(), strict=True) if count]

    def _scatter(self, part: Part, whole: torch.Tensor | None, own_rows: torch.Tensor) -> None:
        padded = self._padded_rows(part, own_rows)
        pieces = None
        if whole is not None:
            all_rows = padded.new_empty(self._ranks * len(padded), *padded.shape[1:])
            all_rows[: len(whole)] = whole
            pieces = list(all_rows.chunk(self._ranks))
        dist.scatter(padded, pieces, self._owners[part.name][part])
        own_rows.copy_(padded[: len(own_rows)])

    def _gather(self, part: Part, own_rows: torch.Tensor, receiver: int) -> torch.Tensor | None:
        padded = self._padded_rows(part, own_rows)
        padded[: len(own_rows)] = own_rows
        if receiver != self._rank:
            dist.gather(padded, None, receiver)
            return None
        all_rows = padded.new_empty(self._ranks * len(padded), *padded.shape[1:])
        dist.gather(padded, list(all_rows.chunk(self._ranks)), receiver)
        return all_rows[: self._rows_of(part)]

    def _padded_rows(self, part: Part, like: torch.Tensor) -> torch.Tensor:
        """Returns room for one rank's rows of a part. A collective needs as many from each, but the last has fewer."""
        return like.new_empty(ceil(self._rows_of(part) / self._ranks), *like.shape[1:], device=self._device)

    def _rows_of(self, part: Part) -> int:
        return self._weights[part.name].shape[0 if part.expert is None else 1]


def _local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def _piece(tensor: torch.Tensor, part: Part) -> torch.Tensor:
    return tensor if part.expert is None else tensor[part.expert]
