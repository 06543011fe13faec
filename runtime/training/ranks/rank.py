"""One of a trainer's processes."""

import asyncio
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from numpy.typing import NDArray

from runtime.credit.advantages import Floats
from runtime.distributed.threads import in_daemon_thread
from runtime.inference.protocol import Weights
from runtime.models.completeness import require_tied_as_configured
from runtime.models.loading import Placement, engine_thread, load_meta_model, rehearse_loading, to_wire
from runtime.models.media.choosing import load_processor
from runtime.models.media.encoder import frozen_encoder_weights
from runtime.models.routers import require_routers, router_weights
from runtime.spec import RunSpec
from runtime.training.loss_meter import LossMeter
from runtime.training.measuring import Measurements, Measurer
from runtime.training.offloading import Offload
from runtime.training.optimizer import require_finite
from runtime.training.parts import Part
from runtime.training.passes import Pass
from runtime.training.porter.encoding import RoundMedia, fetch_round_media
from runtime.training.porter.packer import fetch_micro_batch
from runtime.training.porter.planning import Plan
from runtime.training.porter.rows import Row
from runtime.training.protocol import Measured, UpdateResult, UpdateSettings
from runtime.training.ranks.gathering import gather_whole
from runtime.training.ranks.joining import join_group, open_store
from runtime.training.ranks.masters import Masters
from runtime.training.ranks.protocol import ShardedModel
from runtime.training.ranks.saving import own_file, shard_writer
from runtime.training.scoring import Scorer
from runtime.training.sending import SendsWeights
from runtime.training.snapshots import ModelWriter, Snapshot
from runtime.training.tensor_files import SavedState
from runtime.training.torch.policy import changing_sizes

T = TypeVar("T")


class Rank(SendsWeights):
    """Holds one share of the model, and owns some of its master weights. The coordinator calls all ranks together."""

    def __init__(self, spec: RunSpec, model_folder: Path, index: int, device: str, address: str) -> None:
        self._spec = spec
        self._folder = model_folder
        self._index = index
        self._address = address
        self._placement = Placement.choose(spec.model, device, "trainer.devices")
        SendsWeights.__init__(self, spec, model_folder, self._placement)
        self._thread = engine_thread("trainer", spec, spec.trainer.device_count)
        self._measurements = Measurements()
        self._snapshot: Snapshot | None = None
        self._progress = (0, 0)

    async def listen(self) -> int:
        """Opens the store at which all ranks meet, and returns its port. Only the first rank is asked."""
        self._store = open_store(self._address)
        return self._store.port

    async def join(self, address: str, port: int, sharded_model: str) -> None:
        """Joins the other ranks, and loads this one's share of the model. `sharded_model` is an import path."""
        await self._run(self._join, (address, port), sharded_model)

    async def step_aside(self) -> None:
        """Moves this rank's weights and state to main memory, where its masters can still be read."""
        await self._run(self._offload.leave)

    async def come_back(self) -> None:
        """Moves them back to its device."""
        await self._run(self._offload.come_back)

    @cached_property
    def _offload(self) -> Offload:
        return Offload(self._placement.device, readable=self._masters, unread=self._model)

    async def update(self, plan: Plan, settings: UpdateSettings) -> UpdateResult:
        """Computes this rank's share of the plan, and takes part in the update. Every rank returns the same result."""
        return await self._run(self._update, plan, settings, asyncio.get_running_loop())

    async def measure(self, plans: list[Plan], weights: Measured) -> list[Floats]:
        """Measures this rank's share of each plan, and returns its part of each credit's sum."""
        return await self._run(self._measure, plans, weights, asyncio.get_running_loop())

    async def progress(self) -> tuple[int, int]:
        """Returns the micro-batches that this rank has done in the update under way, and their total."""
        return self._progress

    async def expert_load(self) -> dict[int, list[int]]:
        """Returns, for each layer, the tokens that this rank sent to each expert."""
        return await self._run(self._model.expert_load)

    async def weight_sizes(self) -> dict[str, int]:
        """Returns the number of elements in each whole weight that training changes."""
        return self._sizes

    async def export(self, names: list[str]) -> dict[Part, NDArray[Any]]:
        """Returns the parts of the named weights that this rank owns, as the inference engine gets them."""
        return await self._run(self._export, set(names))

    async def adapter_weights(self) -> Weights:
        """Returns the whole LoRA adapter as float32 arrays, under their names in a PEFT folder. Any rank can."""
        return {}

    async def require_finite(self) -> None:
        """Raises FloatingPointError if one of this rank's master weights is not finite."""
        await self._run(require_finite, {part.key: weight for part, weight in self._masters.weights.items()}, "saved")

    async def snapshot(self, is_copy: bool) -> None:
        """Gets ready what this rank writes of a checkpoint. Only a copy may be written while training goes on."""
        self._snapshot = await self._run(self._take_snapshot, is_copy)

    async def save(self, url: str) -> None:
        """Writes the snapshot, on a thread of its own, and then frees it."""
        snapshot, self._snapshot = self._snapshot, None
        assert snapshot is not None, "The coordinator asks for a snapshot first."
        await in_daemon_thread(partial(snapshot.write, url))

    async def load(self, url: str) -> None:
        """Reads this rank's parts from a checkpoint that any layout wrote."""
        await self._run(self._load, url)

    async def _run(self, work: Callable[..., T], *args: Any) -> T:
        return await asyncio.wrap_future(self._thread.submit(work, *args))

    def _join(self, store_at: tuple[str, int], sharded_model: str) -> None:
        spec = self._spec
        placement = self._placement
        # From every rank, about fused optimizers that are not used here, and megatron-core's older names for things.
        warnings.filterwarnings("ignore", module=r"megatron\.|torch\.distributed\.c10d_logger")
        join_group(store_at, self._index, spec.trainer.device_count, placement.device, self._address)
        self._meta_model = meta_model = load_meta_model(self._folder, spec.model.uses_encoder)
        # Every rank refuses a bad folder alike, before any of them waits for another's weights.
        rehearse_loading(self._folder, spec.model.uses_encoder)
        self._processor = load_processor(spec.model, self._folder)
        require_tied_as_configured(meta_model, self._folder)
        require_routers(meta_model, spec.trainer)
        for weight in router_weights(meta_model).values():
            weight.requires_grad_(spec.trainer.router == "trained")
        for weight in frozen_encoder_weights(meta_model, spec.model):
            weight.requires_grad_(False)
        self._load_model(resolve_name(sharded_model))
        self._model.assign(self._masters.computing)
        self._free_memory()

    def _load_model(self, sharded_model: Callable[..., Any]) -> None:
        meta_model = self._meta_model
        self._sizes = changing_sizes(meta_model, self._spec.model)
        self._model: ShardedModel = sharded_model(self._spec, meta_model, self._placement)
        self._masters = Masters(self._spec, meta_model, self._placement, self._model.read(str(self._folder)))

    def _update(self, plan: Plan, settings: UpdateSettings, loop: asyncio.AbstractEventLoop) -> UpdateResult:
        scorer = Scorer(self._spec, settings, plan.version, self._measurements)
        self._pass_over(plan, scorer, loop)
        meters: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(meters, scorer.meter)
        gradients = self._model.gradients() if plan.ranks[self._model.data_rank] else {}
        result = self._masters.update(gradients, settings.lr, LossMeter.merged(meters))
        if not result.is_skipped:
            self._model.assign(self._masters.computing)
        self._progress = (0, 0)
        self._free_memory()
        return result

    def _measure(self, plans: list[Plan], weights: Measured, loop: asyncio.AbstractEventLoop) -> list[Floats]:
        measurers = [Measurer(self._spec, plan, weights, self._measurements) for plan in plans]
        with self._as_reference() if weights == "reference" else nullcontext():
            for plan, measurer in zip(plans, measurers, strict=True):
                self._pass_over(plan, measurer, loop)
        return [measurer.log_ratios for measurer in measurers]

    def _as_reference(self) -> AbstractContextManager[None]:
        """Returns a context in which the model computes as it did before any training."""
        return self._computing_with(self._reference)

    @contextmanager
    def _computing_with(self, weights: dict[Part, torch.Tensor]) -> Iterator[None]:
        self._model.assign(weights.__getitem__)
        yield
        # Not in a `finally`, where a rank that has failed would wait for the others and never report it.
        self._model.assign(self._masters.computing)

    def _pass_over(self, plan: Plan, scorer: Pass, loop: asyncio.AbstractEventLoop) -> None:
        rank = self._model.data_rank
        share = plan.ranks[rank]

        def fetched() -> Iterator[list[Row]]:
            for done, planned in enumerate(share):
                self._progress = (done, len(share))
                yield asyncio.run_coroutine_threadsafe(fetch_micro_batch(plan, planned), loop).result()

        def media() -> Iterator[RoundMedia]:
            for items in plan.encoding:
                yield asyncio.run_coroutine_threadsafe(fetch_round_media(plan.credits, items, rank), loop).result()

        if plan.encoding:
            assert self._processor is not None, "Only a model with an encoder is shown media."
            rounds = zip(fetched(), media(), strict=True)
            scorer.meter.computed_tokens = self._model.compute_with_media(rounds, self._processor, scorer)
        elif share:
            scorer.meter.computed_tokens = self._model.compute(fetched(), len(share), scorer)

    @cached_property
    def _reference(self) -> dict[Part, torch.Tensor]:
        """The base model's parts that this rank owns, in main memory. They are read when a KL term first needs them."""
        base = self._model.read(str(self._folder))
        return {part: self._masters.rounded(part, weight) for part, weight in base.items()}

    def _published(self, names: set[str]) -> dict[Part, torch.Tensor]:
        return {part: self._masters.published(part) for part in self._masters.weights if part.name in names}

    def _whole_weights(self, names: list[str]) -> dict[str, torch.Tensor]:
        return gather_whole(self._published(set(names)), self._placement.device)

    def _export(self, names: set[str]) -> dict[Part, NDArray[Any]]:
        weights = self._published(names)
        require_finite({part.key: weight for part, weight in weights.items()}, "published")
        return {part: to_wire(weight) for part, weight in weights.items()}

    def _take_snapshot(self, is_copy: bool) -> Snapshot:
        return Snapshot(self._model_writer(is_copy), self._masters.optimizer.state(is_copy), own_file("state"))

    def _model_writer(self, is_copy: bool) -> ModelWriter:
        on_host = {part: weight.to("cpu", copy=is_copy) for part, weight in self._masters.weights.items()}
        return shard_writer(self._model.on_disk(on_host), self._meta_model.config, self._folder)

    def _load(self, url: str) -> None:
        self._masters.replace(self._model.read(f"{url}/model"))
        self._masters.optimizer.load_state(SavedState(f"{url}/optimizer", self._masters.trained))
        self._model.assign(self._masters.computing)
        self._free_memory()

    def _free_memory(self) -> None:
        if self._placement.device.type == "cuda" and self._spec.sampling.placement == "shared":
            torch.cuda.empty_cache()
