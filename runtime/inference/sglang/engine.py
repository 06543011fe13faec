"""The inference engine that samples on SGLang servers."""

import asyncio
from contextlib import suppress
from dataclasses import astuple, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from runtime.inference.protocol import Capacity, Generation, GenerationRequest, InferenceEngine, Weights
from runtime.inference.sglang.adapters import make_adapter
from runtime.inference.sglang.client import ServerLost
from runtime.inference.sglang.fleet import Fleet
from runtime.inference.sglang.images import open_file_cache
from runtime.inference.sglang.limits import check_model
from runtime.inference.sglang.lora import takes_adapter
from runtime.inference.sglang.names import load_published_meta_model
from runtime.inference.sglang.origins import Origin, find_origins
from runtime.inference.sglang.receiving import ReceivesWeights
from runtime.inference.sglang.routing import Router
from runtime.inference.sglang.weights import WeightStore
from runtime.inference.sglang.wire import RouteLayout, Wire
from runtime.models.checks import check_sampling
from runtime.models.replay import RouterReplay
from runtime.models.routers import find_routers
from runtime.spec import RunSpec
from runtime.trajectory import Ref
from runtime.weight_sync.protocol import Intake

# The load is a hint, and the dispatcher waits for it.
MEASURE_SECONDS = 2


class SglangEngine(ReceivesWeights, InferenceEngine):
    """Spreads requests over a fleet of SGLang servers, and keeps them on the trainer's weights.

    Make it on the event loop that will use it. Its servers start at once, and every call waits for them.
    """

    def __init__(self, spec: RunSpec, model_folder: Path) -> None:
        check_sampling(spec, model_folder)
        self._spec = spec
        self._meta_model = meta_model = load_published_meta_model(model_folder, spec.model.uses_encoder)
        self._files = open_file_cache(spec, model_folder)
        check_model(meta_model)
        vocabulary = meta_model.config.get_text_config().vocab_size
        self._wire = Wire(vocabulary, _route_layout(meta_model, spec), spec.trainer.candidate_replay != "off")
        self._weights = WeightStore(model_folder, meta_model)
        ReceivesWeights.__init__(self, Fleet(spec, self._wire, self._weights))
        self._takes_adapter = False
        self._router = Router()
        self._origins: list[Origin] = []
        self._capacity = Capacity(0, 0)
        self._started = asyncio.create_task(self._start(model_folder))

    async def generate(self, request: GenerationRequest) -> Generation:
        await asyncio.shield(self._started)
        if self._spec.model.expert_precision != "full":
            await asyncio.shield(self._rounding)
        if not request.prompt or request.max_new_tokens < 1:
            raise ValueError("A request needs a prompt and room for a token.")
        if request.media and self._files is None:
            raise ValueError("A request has images, but the model was loaded without an encoder.")
        images = await self._files.fetch(request.files) if self._files else {}
        while True:
            server = self._router.choose(await self._fleet.serving(), request.affinity)
            if len(request.prompt) + request.max_new_tokens > server.capacity.kv_tokens:
                raise ValueError("A request must fit in inference.cache_tokens.")
            try:
                return await server.generate(request, images)
            except ServerLost as error:
                server.give_up(str(error))

    async def capacity(self) -> Capacity:
        """Adds up the capacity of the servers that are up. While none is, it returns the last total."""
        await asyncio.shield(self._started)
        # A server that does not answer is dealt with by its keeper.
        with suppress(TimeoutError):
            async with asyncio.timeout(MEASURE_SECONDS):
                await asyncio.gather(*(server.measure() for server in self._fleet.live), return_exceptions=True)
        if parts := [server.capacity for server in self._fleet.live]:
            self._capacity = Capacity(*map(sum, zip(*map(astuple, parts), strict=True)))
        return replace(self._capacity, servers_replaced=self._fleet.replaced)

    async def pause(self) -> None:
        await asyncio.shield(self._started)
        await asyncio.shield(self._fleet.pause())

    async def weight_intake(self) -> Intake:
        await asyncio.shield(self._started)
        way = self._spec.inference.sglang.weight_update
        if self._takes_adapter:
            return Intake("adapter")
        if way == "disk":
            return Intake("files")
        return Intake("nccl" if way == "nccl" else "direct", self._receivers(), self._is_proven)

    async def load_weights(self, weights: Ref[Weights]) -> None:
        """Stores weights. They reach the servers in `resume`, when the trainer has done with any shared devices."""
        if not self._fleet.is_paused:
            raise RuntimeError("Pause the engine before changing its weights.")
        await self.stage_weights(weights)

    async def stage_weights(self, weights: Ref[Weights]) -> None:
        await self._fleet.stage_files(partial(self._weights.put, await weights.fetch()))

    async def stage_adapter(self, adapter: Ref[Weights]) -> None:
        made = await asyncio.to_thread(make_adapter, await adapter.fetch(), self._spec, self._meta_model)
        await self._fleet.stage_adapter(made)

    async def resume(self, version: int) -> None:
        await asyncio.shield(self._started)
        # A caller that gives up must not leave a server half way through an update.
        await asyncio.shield(self._fleet.resume(version))

    async def close(self) -> None:
        """Stops the servers that it launched, and lets go of attached ones. The former also end with its process."""
        self._started.cancel()
        await asyncio.gather(self._started, return_exceptions=True)
        await self._fleet.close()
        for origin in self._origins:
            await origin.stop()
        self._weights.close()

    async def _start(self, model_folder: Path) -> None:
        self._origins = await find_origins(self._spec, model_folder, self._wire.routes is not None)
        await self._fleet.start(self._origins)
        model_type = self._meta_model.config.model_type
        self._takes_adapter = all(takes_adapter(server.info, self._spec, model_type) for server in self._fleet.live)

    @cached_property
    def _rounding(self) -> asyncio.Task[None]:
        """Gives the servers rounded experts. It is slow, and a trainer may send its own before any request."""
        return asyncio.create_task(self._fleet.amend_files(partial(self._weights.round_experts, self._spec.model)))


def _route_layout(meta_model: Any, spec: RunSpec) -> RouteLayout | None:
    if not (replay := RouterReplay.if_wanted(meta_model, spec.trainer)):
        return None
    return RouteLayout(
        meta_model.config.get_text_config().num_hidden_layers,
        list(find_routers(meta_model)),
        replay.shape[1],
        replay.dtype,
    )
