"""The built-in trainer on one device, and the choice between it and FSDP2."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from runtime.credit.advantages import Floats
from runtime.credit.batch import Credit
from runtime.distributed.payloads import PayloadStore
from runtime.distributed.threads import in_daemon_thread
from runtime.inference.protocol import Weights
from runtime.models.adapters import adapter_arrays
from runtime.models.loading import Placement, engine_thread, to_wire
from runtime.models.lora import adapter_parameters
from runtime.models.masks import can_share_prefixes
from runtime.models.media.encoder import Encoder
from runtime.models.routers import router_weights
from runtime.spec import RunSpec
from runtime.spec.algorithm import ClipSpec
from runtime.storage import artifacts
from runtime.training.loss_meter import LossMeter
from runtime.training.measuring import Measurements, Measurer
from runtime.training.offloading import Offload
from runtime.training.optimizer import Optimizer, require_finite
from runtime.training.parts import Part, in_buckets
from runtime.training.passes import Pass
from runtime.training.porter.encoding import RoundMedia, fetch_round_media
from runtime.training.porter.packer import fetch_micro_batch
from runtime.training.porter.planning import Plan, plan_batch
from runtime.training.porter.rows import Row
from runtime.training.protocol import Measured, Trainer, UpdateResult, UpdateSettings
from runtime.training.ranks.coordinator import Coordinator
from runtime.training.scoring import Scorer
from runtime.training.sending import SendsWeights
from runtime.training.snapshots import Snapshot, writer_with_companions
from runtime.training.tensor_files import SavedState
from runtime.training.torch.encoding import Encoding
from runtime.training.torch.gradients import Backpropagator
from runtime.training.torch.packing import MicroBatch, pack_padded, pack_trees
from runtime.training.torch.policy import hidden_matrices, make_policy
from runtime.trajectory import Ref

T = TypeVar("T")
FSDP_MODEL = "runtime.training.torch.sharded:FsdpModel"
FSDP_LORA_MODEL = "runtime.training.torch.sharded_lora:FsdpLoraModel"


def make_trainer(spec: RunSpec, model_folder: Path, store: PayloadStore) -> Trainer:
    """Makes the built-in trainer: in this process for one device, and with a process for each of several."""
    if spec.trainer.device_count == 1:
        return TorchTrainer(spec, model_folder, store)
    return Coordinator(spec, model_folder, store, FSDP_LORA_MODEL if spec.lora.rank else FSDP_MODEL)


class TorchTrainer(SendsWeights, Trainer):
    """Trains a `transformers` model on one device. The model runs on a thread, so the event loop stays free."""

    def __init__(self, spec: RunSpec, model_folder: Path, store: PayloadStore) -> None:
        self._spec = spec
        self._model_folder = model_folder
        self._store = store
        device = spec.trainer.devices[0] if spec.trainer.devices else spec.trainer.device
        self._placement = Placement.choose(spec.model, device, "trainer.device")
        SendsWeights.__init__(self, spec, model_folder, self._placement)
        self.policy = make_policy(spec, model_folder, self._placement)
        model = self.policy.model
        self._pack = pack_trees if can_share_prefixes(model.config) else pack_padded
        self._backward = Backpropagator(spec, model, self._placement)
        encoder = Encoder.of(model, spec.model, model_folder)
        self._encoding = Encoding(spec, encoder, self._placement) if encoder else None
        self._routers = set(router_weights(model))
        trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self._optimizer = Optimizer(trained, hidden_matrices(model), spec.optimizer)
        self._measurements = Measurements()
        self._snapshot: Snapshot | None = None
        self.thread = engine_thread("trainer", spec)
        self._progress = (0, 0)

    async def step_aside(self) -> None:
        await self._run(self._offload.leave)

    async def come_back(self) -> None:
        await self._run(self._offload.come_back)

    @cached_property
    def _offload(self) -> Offload:
        return Offload(self._placement.device, readable=(self.policy, self._optimizer))

    async def update(self, plan: Plan, settings: UpdateSettings) -> UpdateResult:
        scorer = Scorer(self._spec, settings, plan.version, self._measurements)
        try:
            await self._pass_over(plan, scorer)
            return await self._run(self._step_optimizer, settings.lr, scorer.meter)
        finally:
            await self._run(self._clean_up)

    async def measure(self, plans: list[Plan], weights: Measured) -> list[Floats]:
        measurers = [Measurer(self._spec, plan, weights, self._measurements) for plan in plans]
        swap = self.policy.as_reference() if weights == "reference" else nullcontext()
        # Entered on the model's thread, since it may load the reference.
        await self._run(swap.__enter__)
        try:
            for plan, measurer in zip(plans, measurers, strict=True):
                await self._pass_over(plan, measurer)
        finally:
            await self._run(swap.__exit__, None, None, None)
        return [measurer.log_ratios for measurer in measurers]

    async def train(self, batch: list[Credit], lr: float, clip: ClipSpec) -> dict[str, float]:
        result = await self.update(plan_batch(batch, self._spec, version=None), UpdateSettings(lr, clip))
        return result.metrics

    async def progress(self) -> tuple[int, int]:
        return self._progress

    async def expert_load(self) -> dict[int, list[int]]:
        return self._backward.experts.take()

    async def weight_sizes(self) -> dict[str, int]:
        return self.policy.changing_weights()

    async def weight_buckets(self) -> list[list[str]]:
        return in_buckets(self.policy.changing_weights())

    async def export_weights(self, names: list[str]) -> Ref[Weights]:
        return self._store.put(await self._run(self._export, names))

    async def export_adapter(self) -> Ref[Weights] | None:
        return self._store.put(await self._run(self._adapter_weights)) if self._spec.lora.rank else None

    def lend_weights(self) -> dict[str, torch.Tensor]:
        """Returns the weights themselves, for an engine in this process to compute with. Call it on `thread`."""
        weights = {name: weight.data for name, weight in self.policy.model.named_parameters()}
        require_finite(weights, "published")
        return weights

    async def snapshot(self) -> bool:
        self._snapshot = await self._run(partial(self._take_snapshot, is_copy=True))
        return True

    async def save(self, url: str) -> list[str]:
        snapshot = self._snapshot or await self._run(partial(self._take_snapshot, is_copy=False))
        self._snapshot = None
        await in_daemon_thread(partial(snapshot.write, url))
        return ["model", "optimizer"]

    async def load(self, url: str) -> None:
        await self._run(self._load, url)

    async def _run(self, work: Callable[..., T], *args: Any) -> T:
        return await asyncio.wrap_future(self.thread.submit(work, *args))

    async def _pass_over(self, plan: Plan, scorer: Pass) -> None:
        if plan.encoding:
            await self._pass_over_media(plan, scorer)
            return
        async for micro_batch in self._micro_batches(plan):
            await self._run(self._backward, micro_batch, scorer)
            scorer.meter.computed_tokens += micro_batch.size

    async def _pass_over_media(self, plan: Plan, scorer: Pass) -> None:
        """Goes a round at a time, since an item's features last only for its round."""
        (parts,) = plan.ranks
        for done, (planned, items) in enumerate(zip(parts, plan.encoding, strict=True)):
            self._progress = (done, len(parts))
            rows = await fetch_micro_batch(plan, planned)
            await self._run(self._compute_round, rows, await fetch_round_media(plan.credits, items, rank=0), scorer)

    def _compute_round(self, rows: list[Row], media: RoundMedia, scorer: Pass) -> None:
        assert self._encoding is not None, "Only a model with an encoder is shown media."
        with self._encoding.features(media, scorer.takes_gradient) as features:
            for micro_batch in self._pack(rows, self._spec.trainer.micro_batch_tokens):
                self._backward(micro_batch, scorer, features)
                scorer.meter.computed_tokens += micro_batch.size

    async def _micro_batches(self, plan: Plan) -> AsyncIterator[MicroBatch]:
        """Fetches and packs the plan's rows as they are needed.

        The plan cannot know how far rows will merge, so room that one of its parts leaves goes to the next.
        """
        parts = [planned for rank in plan.ranks for planned in rank]
        unfilled: MicroBatch | None = None
        for done, planned in enumerate(parts):
            self._progress = (done, len(parts))
            rows = await fetch_micro_batch(plan, planned)
            packed = await self._run(self._pack, rows, self._spec.trainer.micro_batch_tokens, unfilled)
            unfilled = packed.pop() if packed and done + 1 < len(parts) else None
            for micro_batch in packed:
                yield micro_batch

    def _step_optimizer(self, lr: float, meter: LossMeter) -> UpdateResult:
        norm = self._optimizer.clip_gradients()
        if meter.allows_update(norm):
            with self.policy.masters():
                self._optimizer.step(lr)
        return meter.result(norm, lr)

    def _clean_up(self) -> None:
        self._optimizer.zero_gradients()
        self._progress = (0, 0)
        if self._placement.is_lent(self._spec):
            torch.cuda.empty_cache()

    @torch.no_grad()
    def _whole_weights(self, names: list[str]) -> dict[str, torch.Tensor]:
        # Some families route in float32, whatever the precision of the rest.
        dtypes = {name: torch.float32 if name in self._routers else self._placement.dtype for name in names}
        device = self._placement.device
        return {name: self.policy.weight(name).detach().to(device, dtype) for name, dtype in dtypes.items()}

    def _export(self, names: list[str]) -> Weights:
        weights = self._whole_weights(names)
        require_finite(weights, "published")
        return {name: to_wire(weight) for name, weight in weights.items()}

    def _adapter_weights(self) -> Weights:
        require_finite(adapter_parameters(self.policy.model), "published")
        return adapter_arrays(self.policy.model)

    def _take_snapshot(self, is_copy: bool) -> Snapshot:
        with self.policy.masters():
            require_finite(dict(self.policy.model.named_parameters()), "saved")
            write_model = writer_with_companions(self.policy.snapshot(is_copy), self._model_folder)
        return Snapshot(write_model, self._optimizer.state(is_copy), "state.safetensors")

    def _load(self, url: str) -> None:
        with artifacts.reading_folder(f"{url}/model") as folder, self.policy.masters():
            self.policy.load(folder)
        parts = [Part(name) for name, _ in self.policy.model.named_parameters()]
        self._optimizer.load_state(SavedState(f"{url}/optimizer", parts))
