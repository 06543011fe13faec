"""The contract of a weight sync, and what it asks of a trainer and of an engine. It imports no torch."""

import socket
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self

from numpy.typing import NDArray

from runtime.trajectory import Ref

Weights = dict[str, NDArray[Any]]
Backend = Literal["gloo", "nccl"]


class WeightSync(Protocol):
    """Carries one version of a trainer's weights to an engine. The weights do not change between its two calls."""

    async def stage(self) -> None:
        """Does all that can be done while the engine still samples."""

    async def send(self) -> None:
        """Does the rest. The engine is paused, and has the weights when it resumes."""


class TransferBroken(Exception):
    """Raised when a server was lost during a transfer. The servers catch up later, so the run can go on."""


@dataclass(frozen=True)
class Seat:
    """The device of one rank."""

    machine: str
    device: str

    @classmethod
    def here(cls, device: str) -> Self:
        """Returns the seat of a device of this machine, as torch names it."""
        return cls(socket.gethostname(), "cuda:0" if device == "cuda" else device)


@dataclass(frozen=True)
class Receiver:
    """One of an engine's servers."""

    name: str
    address: str
    # In the order of its ranks.
    seats: tuple[Seat, ...]
    # Such as (2, 13). It is not known of a server that the run did not launch.
    torch_release: tuple[int, ...] | None = None
    # It started after the last transfer, or missed it, and serves nothing until it has the weights.
    is_stale: bool = False


@dataclass(frozen=True)
class Intake:
    """How an engine wants to be given weights.

    - `arrays`: through `load_weights`, while it is paused.
    - `shared`: not at all, since it computes with the trainer's own.
    - `files`: through `stage_weights`, at any time.
    - `adapter`: only the LoRA adapter, through `stage_adapter`, at any time.
    - `direct`: from the trainer's ranks to its `receivers`, by the fastest way that is sure to work.
    - `nccl`: likewise, but over NCCL.
    """

    way: Literal["arrays", "shared", "files", "adapter", "direct", "nccl"] = "arrays"
    receivers: list[Receiver] = field(default_factory=list)
    # A transfer has been seen to reach every weight of the servers' model.
    is_proven: bool = False


@dataclass(frozen=True)
class Sender:
    """A trainer whose ranks can send weights themselves."""

    # In the order of its ranks.
    seats: tuple[Seat, ...]
    torch_release: tuple[int, ...]
    # The names of the weights, in the lots in which they are gathered.
    lots: list[list[str]]


@dataclass(frozen=True)
class Group:
    """A process group in which the trainer's first rank is rank 0, and the members' ranks follow in order."""

    name: str
    backend: Backend
    address: str
    port: int
    # The number of ranks of each receiver, by its name.
    members: dict[str, int]

    @property
    def size(self) -> int:
        """The number of ranks, with the trainer's."""
        return 1 + sum(self.members.values())


@dataclass(frozen=True)
class Bucket:
    """Describes tensors that lie end to end in one buffer. They have the names of the model's published checkpoint."""

    names: list[str]
    dtypes: list[str]
    shapes: list[list[int]]


@dataclass(frozen=True)
class Witness:
    """A layer's attention output matrix, with every SHA-256 that a rank's copy of it may rightly have."""

    layer: int
    checksums: frozenset[str]


class ArraySource(Protocol):
    """What every trainer offers. See `Trainer`."""

    async def weight_buckets(self) -> list[list[str]]: ...

    async def export_weights(self, names: list[str]) -> Ref[Weights]: ...

    async def export_adapter(self) -> Ref[Weights] | None: ...

    async def as_sender(self) -> Sender | None: ...


class DirectSource(Protocol):
    """What a trainer offers if its `as_sender` returns a `Sender`."""

    async def open_group(self, receivers: list[Receiver], backend: Backend) -> Group:
        """Returns a group for these receivers to join. It is the last one again if nothing has changed."""

    async def close_group(self) -> None:
        """Gives up the group, and any broadcast that is stuck in it."""

    async def witness(self, name: str, rank_counts: set[int]) -> Witness:
        """Computes the checksums of one matrix, for servers that have these numbers of ranks."""

    async def pack_weights(self, names: list[str], is_blank: bool) -> list[Bucket]:
        """Gathers weights from the ranks that own them, in place of the last ones. A blank has their shapes only.

        It raises FloatingPointError if one of them is not finite.
        """

    async def broadcast_bucket(self, index: int) -> None:
        """Broadcasts one of the packed buckets to the group. It raises TransferBroken if a member has gone."""

    async def share_bucket(self, index: int, seats: list[Seat]) -> dict[int, bytes]:
        """Returns a handle to one of the packed buckets on the device of each seat, by its place in the list."""

    async def drop_buckets(self) -> None:
        """Frees what was packed."""


class ArraySink(Protocol):
    """What every engine offers. See `InferenceEngine`."""

    async def weight_intake(self) -> Intake: ...

    async def pause(self) -> None: ...

    async def load_weights(self, weights: Ref[Weights]) -> None: ...

    async def resume(self, version: int) -> None: ...


class StagingSink(Protocol):
    """What an engine offers if its intake is not `arrays`. What is staged takes effect when it next resumes."""

    async def stage_weights(self, weights: Ref[Weights]) -> None:
        """Keeps some weights, which have their names in the `transformers` model."""

    async def stage_adapter(self, adapter: Ref[Weights]) -> None:
        """Keeps a LoRA adapter, whose weights have their names in a PEFT folder."""


class DirectSink(Protocol):
    """What an engine offers if its intake is `direct` or `nccl`. Any call may raise TransferBroken."""

    async def join_group(self, group: Group) -> None:
        """Has the group's members join it, unless they have. They may be sampling."""

    async def begin_transfer(self, names: list[str], is_new: bool) -> None:
        """Readies these paused servers. If the weights are new, every server is stale until it has them."""

    async def receive_broadcast(self, bucket: Bucket, group: str) -> None:
        """Has the servers of the transfer take one bucket from the group."""

    async def receive_shared(self, handles: dict[str, list[bytes]]) -> None:
        """Has each server copy one bucket from its ranks' handles."""

    async def end_blank_transfer(self) -> None:
        """Notes the servers' checksums. The next transfer must change every one of them."""

    async def end_transfer(self, witness: Witness | None) -> None:
        """Checks what the servers now hold. If the engine is not paused, they start to serve."""

    async def abandon_transfer(self, reason: str) -> None:
        """Gives up the servers of the transfer, which may be stuck in it."""
