"""The built-in inference engine, which admits requests and drives a decoder."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from runtime.inference.files import FileCache
from runtime.inference.protocol import Capacity, Finish, Generation, GenerationRequest, InferenceEngine, Weights
from runtime.inference.torch.decoders import make_decoder
from runtime.inference.torch.media import FeatureCache, PromptMedia
from runtime.inference.torch.stream import Stream, sample_next
from runtime.models.checks import check_sampling
from runtime.models.experts import load_for_computing
from runtime.models.loading import Placement, engine_thread, from_wire
from runtime.models.media.encoder import Encoder
from runtime.models.packed_weights import PackedWeights
from runtime.models.replay import RouterReplay
from runtime.spec import RunSpec
from runtime.trajectory import Ref
from runtime.weight_sync.protocol import Intake


@dataclass(frozen=True)
class Loan:
    """What a trainer in the same process lends to the engine. It changes weights only while the engine is paused."""

    thread: ThreadPoolExecutor
    # Returns the trainer's own tensors. With none, the engine is sent its weights as usual.
    weights: Callable[[], Mapping[str, torch.Tensor]] | None


class TorchEngine(InferenceEngine):
    """Samples from a `transformers` model with continuous batching.

    Requests join and leave the batch between tokens. The model runs on a thread, so the event loop stays free.
    """

    def __init__(self, spec: RunSpec, model_folder: Path, loan: Loan | None = None) -> None:
        check_sampling(spec, model_folder)
        # Rounding depends on what shares a forward pass and on what is cached, and timing decides both.
        self._is_alone = spec.deterministic
        self._limits = limits = spec.inference.model_copy(update={"max_batch": 1} if self._is_alone else {})
        placement = Placement.choose(spec.model, limits.device, "inference.device")
        self._model = load_for_computing(model_folder, placement, spec.model).requires_grad_(False)
        self._loan = loan
        self._borrow_weights()
        # The trainer has no gradients while the engine samples, so the packed copies only take their place.
        self._packed = PackedWeights(self._model) if loan and loan.weights else None
        encoder = Encoder.of(self._model, spec.model, model_folder)
        self._features = FeatureCache(encoder, limits.cache_tokens) if encoder else None
        self._encoder_changes = spec.model.encoder == "trained"
        self._files = FileCache[bytes](bytes, len)
        replay = RouterReplay.if_wanted(self._model, spec.trainer)
        self._decoder = make_decoder(self._model, limits, replay)
        self._sends_candidates = spec.trainer.candidate_replay != "off"
        self._lends_memory = placement.is_lent(spec)
        self._thread = loan.thread if loan else engine_thread("inference", spec)
        self._waiting: deque[Stream] = deque()
        self._running: list[Stream] = []
        self._replies: dict[Stream, asyncio.Future[Generation]] = {}
        self._serving: asyncio.Task[None] | None = None
        self._paused = False
        self._version = 0

    async def generate(self, request: GenerationRequest) -> Generation:
        stream = Stream(request, await self._media_of(request) if request.media else None)
        if not request.prompt or request.max_new_tokens < 1 or stream.most_tokens > self._limits.cache_tokens:
            raise ValueError("A request needs a prompt and room for a token, and must fit in inference.cache_tokens.")
        reply = self._replies[stream] = asyncio.get_running_loop().create_future()
        self._waiting.append(stream)
        self._wake()
        try:
            return await reply
        except asyncio.CancelledError:
            if stream in self._waiting:
                self._waiting.remove(stream)
                del self._replies[stream]
            raise

    async def capacity(self) -> Capacity:
        return Capacity(self._limits.cache_tokens, self._limits.max_batch)

    async def pause(self) -> None:
        self._paused = True
        while self._paused and self._serving and not self._serving.done():
            await asyncio.shield(self._serving)  # A caller that gives up must not cut a forward pass short.
        if not self._paused:
            return  # Another caller has resumed it meanwhile.
        for stream in self._running:
            stream.finish = Finish.ABORTED
        self._retire()
        if self._packed:
            self._packed.clear()
        if self._loan or self._lends_memory:
            self._decoder.forget(free_memory=True)
        if self._lends_memory:
            self._forget_features()
            torch.cuda.empty_cache()

    async def weight_intake(self) -> Intake:
        return Intake("shared" if self._loan and self._loan.weights else "arrays")

    async def load_weights(self, weights: Ref[Weights]) -> None:
        if not self._paused:
            raise RuntimeError("Pause the engine before changing its weights.")
        await asyncio.wrap_future(self._thread.submit(self._copy_in, await weights.fetch()))

    async def resume(self, version: int) -> None:
        await self.pause()
        if self._loan:
            await asyncio.wrap_future(self._thread.submit(self._borrow_weights))
        self._decoder.forget()
        if self._encoder_changes:
            self._forget_features()
        self._version = version
        self._paused = False
        self._wake()

    async def _media_of(self, request: GenerationRequest) -> PromptMedia:
        if self._features is None:
            raise ValueError("A request has images or audio, but the model was loaded without an encoder.")
        return PromptMedia(request.media, await self._files.fetch(request.files), self._features)

    def _forget_features(self) -> None:
        if self._features:
            self._features.clear()

    def _wake(self) -> None:
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())

    async def _serve(self) -> None:
        while not self._paused and (self._waiting or self._running):
            self._admit()
            try:
                await asyncio.wrap_future(self._thread.submit(self._step))
            except Exception as error:
                self._fail(error)
            self._retire()

    def _admit(self) -> None:
        """Takes only what is sure to fit, even if nothing were shared, so no stream is ever pushed out."""
        room = self._limits.cache_tokens - sum(stream.most_tokens for stream in self._running)
        while self._waiting and len(self._running) < self._limits.max_batch and self._waiting[0].most_tokens <= room:
            stream = self._waiting.popleft()
            if self._replies[stream].cancelled():
                del self._replies[stream]
                continue
            self._running.append(stream)
            room -= stream.most_tokens

    @torch.inference_mode()
    def _step(self) -> None:
        for streams, logits in self._decoder.advance(self._running):
            sample_next(streams, logits)

    def _retire(self) -> None:
        ended = [stream for stream in self._running if stream.finish or self._replies[stream].done()]
        self._running = [stream for stream in self._running if stream not in ended]
        self._decoder.release(ended)
        for stream in ended:
            reply = self._replies.pop(stream)
            if stream.finish and not reply.done():
                reply.set_result(self._result(stream, stream.finish))
        if ended and self._is_alone:
            self._decoder.forget()

    def _result(self, stream: Stream, finish: Finish) -> Generation:
        return Generation(
            tokens=stream.tokens[len(stream.request.prompt) :],
            logprobs=stream.logprobs,
            version=self._version,
            finish=finish,
            cached_tokens=stream.cached_tokens,
            routes=self._decoder.routes(stream),
            candidates=stream.candidates if stream.candidates and self._sends_candidates else None,
        )

    def _fail(self, error: Exception) -> None:
        """Hands the error to every caller in the batch, who would otherwise wait for ever."""
        for stream in self._running:
            if not self._replies[stream].done():
                self._replies[stream].set_exception(error)
        self._decoder.forget()

    def _copy_in(self, weights: Weights) -> None:
        for name, array in weights.items():
            self._model.get_parameter(name).copy_(from_wire(array))

    def _borrow_weights(self) -> None:
        if self._loan and self._loan.weights:
            for name, weight in self._loan.weights().items():
                self._model.get_parameter(name).data = weight
