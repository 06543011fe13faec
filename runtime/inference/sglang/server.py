"""One running server, as the engine sees it."""

import asyncio
from collections.abc import Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import httpx
from cachetools import LRUCache

from runtime.errors import InputError
from runtime.inference.protocol import Capacity, EngineError, Generation, GenerationRequest
from runtime.inference.sglang.adapters import Adapter
from runtime.inference.sglang.auditing import WeightAudit
from runtime.inference.sglang.client import Client, Endpoint, Refused, ServerLost
from runtime.inference.sglang.command import takes_turns
from runtime.inference.sglang.images import WireImage, image_fields
from runtime.inference.sglang.limits import misfit
from runtime.inference.sglang.updates import Updates
from runtime.inference.sglang.weights import WeightStore, witness_among
from runtime.inference.sglang.wire import Wire
from runtime.models.weight_files import weight_files
from runtime.spec import RunSpec
from runtime.weight_sync.protocol import Receiver, Seat

ABORT_AGAIN_SECONDS = 0.25
FLUSH_SECONDS = 30
# As many as SGLang's own cache holds.
IMAGES_KEPT = 8192
# The parts of its devices' memory that SGLang can release, by its own names.
MEMORY = frozenset({"weights", "kv_cache", "cuda_graph"})


class Server:
    """The engine's connection to one server, with the requests that it has in flight.

    Call `connect`, then `pause` and `resume`, before the first request. Any call may raise ServerLost.
    """

    def __init__(self, spec: RunSpec, endpoint: Endpoint, wire: Wire) -> None:
        self._spec = spec
        self._wire = wire
        self.name = endpoint.name
        self._client = Client(endpoint, spec.inference.sglang.startup_seconds)
        self.audit = WeightAudit(self._client)
        # Its /server_info.
        self.info: dict[str, Any] = {}
        self.capacity = Capacity(0, 0)
        self.releases_memory = False
        self._released: frozenset[str] = frozenset()
        # Why it was given up, once it has been.
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        # With the most tokens that each may come to hold.
        self.in_flight: dict[asyncio.Task[Any], int] = {}
        self.is_paused = False
        # Of the WeightStore. An attached server may hold anything, such as the weights of an earlier run.
        self._revision = None if spec.inference.sglang.attach else 0
        # Which of the fleet's transfers from a trainer it last had.
        self.transfer = 0
        self._adapter_name: str | None = None
        self._version = 0
        self._label = ""
        self._sent_images = LRUCache[str, bool](IMAGES_KEPT)

    async def connect(self) -> None:
        """Reads the server's settings, and refuses one that does not suit the run."""
        self.info = info = await self._client.get("/server_info")
        spec = self._spec
        if problem := misfit(info, spec, self._wire.routes is not None):
            raise InputError(f"The SGLang server {self.name} {problem}")
        endpoint = self._client.endpoint
        host = httpx.URL(endpoint.url).host
        seats = endpoint.seats or (Seat(host, "unknown"),) * info["tp_size"]
        # A server that comes back under the same name is in no group.
        self.receiver = Receiver(f"{self.name} {uuid4().hex}", host, seats, endpoint.torch_release)
        self.updates = Updates(self._client, self.receiver)
        self.releases_memory = info["enable_memory_saver"] and takes_turns(spec)
        await self.measure()

    async def ping(self) -> None:
        """Checks that the server is there. Its HTTP process answers even while the model is busy."""
        await self._client.get("/model_info")

    async def measure(self) -> None:
        """Refreshes `capacity` from the load that the server reports."""
        ranks = (await self._client.get("/v1/loads"))["loads"]

        def total(*names: str) -> int:
            return sum(rank.get(name, 0) for rank in ranks for name in names)

        if total("max_total_num_tokens"):
            self.capacity = Capacity(
                kv_tokens=total("max_total_num_tokens"),
                max_running=total("max_running_requests"),
                used_tokens=total("num_used_tokens", "num_waiting_uncached_tokens"),
                requests=total("num_running_reqs", "num_waiting_reqs"),
            )

    async def generate(self, request: GenerationRequest, images: Mapping[str, WireImage] | None = None) -> Generation:
        """Sends one request, and checks that its reply came from the weights that this run set.

        `images` has each of the request's images, by name.
        """
        # Of one width, since an abort takes every id that starts with the one given.
        rid = uuid4().hex
        version = self._version
        label = self._label
        body = self._wire.body(request, rid) | {"lora_path": self._adapter_name}
        call = self._track(self._send_with_images(body, request, images) if images else self._client.generate(body))
        self.in_flight[call] = len(request.prompt) + request.max_new_tokens
        try:
            await asyncio.wait([call])
        except asyncio.CancelledError:
            self._track(self._client.post("/abort_request", rid=rid))
            raise
        if call.cancelled():
            raise ServerLost(self.lost.result())
        if (reply := call.result())["output_ids"]:
            self._check_label(reply["meta_info"].get("weight_version"), label)
        return self._wire.read(request, reply, version)

    async def _send_with_images(
        self, body: dict[str, Any], request: GenerationRequest, images: Mapping[str, WireImage]
    ) -> Any:
        """Sends only the images that are new to the server. If it has dropped an older one, it is sent them all."""
        sent = {name for name in images if self._sent_images.get(name)}
        try:
            reply = await self._client.generate(body | image_fields(request, images, sent))
        except Refused:
            if not sent:
                raise
            reply = await self._client.generate(body | image_fields(request, images, ()))
        if self.info.get("trust_mm_content_hashes") and self.info.get("mm_preprocess_cache_size_mb"):
            self._sent_images.update(dict.fromkeys(images, True))
        return reply

    async def pause(self) -> None:
        """Aborts all requests and waits until the server is idle. It frees its devices if it shares them."""
        if self.is_paused:
            return
        # Before its own pause, which would hold a request that is still on its way until the next weights.
        while self.in_flight:
            await self._client.post("/abort_request", abort_all=True)
            if self.in_flight:
                await asyncio.wait(self.in_flight, timeout=ABORT_AGAIN_SECONDS)
        await self._client.post("/pause_generation", mode="abort")
        if self.releases_memory:
            await self._flush()
            await self._client.post("/release_memory_occupation")
            self._released = MEMORY
        self.is_paused = True

    async def begin_transfer(self) -> None:
        """Readies the paused server for buckets from a trainer. Its cache stays released, which leaves them room."""
        await self._take_back({"weights"})
        await self.updates.begin()

    def note_transfer(self, transfer: int, weights: WeightStore) -> None:
        """Notes that a trainer has sent every weight, so that none is needed from the files."""
        self.transfer = transfer
        self._revision = weights.revision

    async def resume(self, weights: WeightStore, adapter: Adapter | None, version: int) -> None:
        """Sends the files and the adapter that the server lacks, empties its cache, and lets it serve as `version`."""
        post = self._client.post
        label = f"{version}-{uuid4().hex[:8]}"
        await self._take_back({"weights"})
        if self._revision is None:
            await self._send(weight_files(weights.base))
        if changed := weights.changed_since(self._revision or 0):
            await self._send(changed)
            await self._require_arrived(changed, version)
        self._revision = weights.revision
        await self._take_back(MEMORY)
        if adapter:
            await self.updates.load_adapter(adapter)
            await self.updates.unload_adapters(but=adapter.name)
            self._adapter_name = adapter.name
        await post("/update_weight_version", new_version=label, abort_all_requests=False)
        await self._flush()
        self._check_label((await self._client.get("/model_info")).get("weight_version"), label)
        await post("/continue_generation")
        self._version = version
        self._label = label
        self.is_paused = False

    def give_up(self, reason: str) -> None:
        """Marks the server as lost, and cancels its requests so that they can go to another."""
        if not self.lost.done():
            self.lost.set_result(reason)
        for call in self.in_flight:
            call.cancel()

    async def close(self) -> None:
        """Removes this run's group and adapters from the server, and closes the connection. The server runs on."""
        if not self.lost.done():
            with suppress(ServerLost):
                await self.updates.close()
        self.give_up("The engine was closed.")
        await self._client.aclose()

    async def _take_back(self, parts: Set[str]) -> None:
        """Has the server occupy these parts of its memory again, if it has released them."""
        if tags := self._released & parts:
            await self._client.post("/resume_memory_occupation", tags=sorted(tags))
            self._released -= tags

    async def _send(self, files: list[Path]) -> None:
        if self._spec.inference.sglang.weight_update == "disk":
            await self.updates.read_files(files)
        else:
            await self.updates.relay_files(files)

    async def _require_arrived(self, files: list[Path], version: int) -> None:
        # Only one stage of a pipeline has a layer, and SGLang asks every rank for it.
        if self.info["pp_size"] > 1:
            return
        if witness := await asyncio.to_thread(witness_among, files, version, self.info["tp_size"]):
            await self.audit.require_witness(witness)

    async def _flush(self) -> None:
        """Empties the server's cache. It refuses while it is busy, so this also shows that it is idle."""
        await self._client.post(f"/flush_cache?timeout={FLUSH_SECONDS}")

    def _track(self, call: Any) -> asyncio.Task[Any]:
        """Starts a call that outlives a caller who gives up, so that `pause` knows when the server is idle."""
        task = asyncio.create_task(call)
        self.in_flight[task] = 0
        task.add_done_callback(self.in_flight.pop)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task

    def _check_label(self, found: str | None, expected: str) -> None:
        if found == "default":
            raise ServerLost(f"The SGLang server {self.name} has been restarted.")
        if found != expected:
            raise EngineError(
                f"The SGLang server {self.name} has the weight version '{found}', where this run set '{expected}'. "
                "Is another run using it?"
            )
