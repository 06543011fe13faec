import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from runtime import artifacts
from runtime.credit.batch import Credit
from runtime.inference.protocol import Weights
from runtime.models.loading import Placement, to_wire, use_all_cores
from runtime.models.masks import can_share_prefixes
from runtime.models.routers import ExpertCounter
from runtime.models.tokenizer import load_tokenizer
from runtime.porter.rows import Row, fetch_rows
from runtime.porter.store import PayloadStore
from runtime.spec import RunSpec
from runtime.spec.schema import ClipSpec
from runtime.training.loss import LossMeter, policy_loss
from runtime.training.torch.packing import MicroBatch, pack_padded, pack_trees
from runtime.training.torch.policy import make_policy
from runtime.trajectory import Ref

BUCKET_ELEMENTS = 2**25
T = TypeVar("T")


class TorchTrainer:
    def __init__(self, spec: RunSpec, model_folder: Path, store: PayloadStore) -> None:
        self._spec, self._model_folder, self._store = spec, model_folder, store
        self._placement = Placement.choose(spec.model, spec.trainer.device, "trainer.device")
        self.policy = make_policy(spec, model_folder, self._placement)
        self._pack = pack_trees if can_share_prefixes(self.policy.model.config) else pack_padded
        self._parameters = {name: p for name, p in self.policy.model.named_parameters() if p.requires_grad}
        self._experts = ExpertCounter(self.policy.model)
        options = spec.optimizer
        self._optimizer = torch.optim.AdamW(
            self._parameters.values(),
            lr=options.lr,
            betas=(options.beta1, options.beta2),
            eps=options.eps,
            weight_decay=options.weight_decay,
            fused=True,
        )
        self._thread = ThreadPoolExecutor(1, "trainer", initializer=use_all_cores)
        self._progress = (0, 0)

    async def train(self, batch: list[Credit], lr: float, clip: ClipSpec) -> dict[str, float]:
        return await self._run(self._update, await fetch_rows(batch), lr, clip)

    async def progress(self) -> tuple[int, int]:
        return self._progress

    async def expert_load(self) -> dict[int, list[int]]:
        return self._experts.take()

    async def weight_buckets(self) -> list[list[str]]:
        buckets: list[list[str]] = []
        room = 0
        for name, elements in self.policy.changing_weights().items():
            if elements > room:
                buckets.append([])
                room = BUCKET_ELEMENTS
            buckets[-1].append(name)
            room -= elements
        return buckets

    async def export_weights(self, names: list[str]) -> Ref[Weights]:
        return self._store.put(await self._run(self._export, names))

    async def save(self, url: str) -> list[str]:
        await self._run(self._save, url)
        return ["model", "optimizer"]

    async def load(self, url: str) -> None:
        await self._run(self._load, url)

    async def _run(self, work: Callable[..., T], *args: Any) -> T:
        return await asyncio.wrap_future(self._thread.submit(work, *args))

    def _update(self, rows: list[Row], lr: float, clip: ClipSpec) -> dict[str, float]:
        metrics = self.accumulate_gradients(self._pack(rows, self._spec.trainer.micro_batch_tokens), clip)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._spec.optimizer.max_grad_norm)
        if finite := bool(norm.isfinite()):
            self._optimizer.param_groups[0]["lr"] = lr
            self._optimizer.step()
        self._optimizer.zero_grad()
        self._progress = (0, 0)
        return metrics | {"actor/grad_norm": norm.item(), "actor/lr": lr, "actor/update_skipped": float(not finite)}

    def accumulate_gradients(self, micro_batches: list[MicroBatch], clip: ClipSpec) -> dict[str, float]:
        meter = LossMeter()
        for done, micro_batch in enumerate(micro_batches):
            self._progress = (done, len(micro_batches))
            self._backward(micro_batch, clip, meter)
        return meter.metrics() | {"perf/computed_tokens": sum(micro_batch.size for micro_batch in micro_batches)}

    def _backward(self, micro_batch: MicroBatch, clip: ClipSpec, meter: LossMeter) -> None:
        device, dtype = self._placement.device, self._placement.dtype
        columns = zip(
            *((r.tokens[r.loss_positions], r.sampling_logprobs, r.advantages, r.weights) for r in micro_batch.rows),
            strict=True,
        )
        targets, sampling_logprobs, advantages, weights = (
            torch.from_numpy(np.concatenate(column)).to(device) for column in columns
        )
        counting = self._experts.counting(torch.from_numpy(micro_batch.tokens_at()))
        with counting, torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits, which = micro_batch.logits(self.policy.model, dtype)
        distributions = torch.log_softmax(logits.float() / self._spec.sampling.temperature, dim=-1)
        del logits
        logprobs = distributions[which, targets]
        result = policy_loss(logprobs, sampling_logprobs, advantages, weights, clip)
        with torch.no_grad():
            entropy = torch.cat([torch.special.entr(part.exp()).sum(dim=-1) for part in distributions.split(32)])
            meter.add(result, logprobs - sampling_logprobs, entropy[which])
        result.loss.backward()

    @torch.no_grad()
    def _export(self, names: list[str]) -> Weights:
        return {name: to_wire(self.policy.weight(name).to(self._placement.dtype)) for name in names}

    def _save(self, url: str) -> None:
        with artifacts.writing_folder(f"{url}/model") as folder:
            self.policy.save(folder)
            load_tokenizer(self._model_folder).save_pretrained(folder)
        moments = {
            f"{name}/{key}": value.cpu()
            for name, parameter in self._parameters.items()
            for key, value in self._optimizer.state.get(parameter, {}).items()
        }
        with artifacts.writing_folder(f"{url}/optimizer") as folder:
            save_file(moments, folder / "state.safetensors")

    def _load(self, url: str) -> None:
        with artifacts.reading_folder(f"{url}/model") as folder:
            self.policy.load(folder)
        with artifacts.reading_folder(f"{url}/optimizer") as folder:
            for path, value in load_file(folder / "state.safetensors").items():
                name, key = path.rsplit("/", 1)
                # Copied, so that the state does not stay mapped to a file that retention will delete.
                self._optimizer.state[self._parameters[name]][key] = value.to(self._placement.device, copy=True)
