"""One HTTP server for all of a host's Sequences, on a Unix socket. A request's key says whose it is."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from shutil import rmtree
from socket import AF_UNIX, socket
from tempfile import mkdtemp

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from runtime.errors import InputError
from runtime.harness.protocol import ContextFull
from runtime.rollout.wire.adapter import WIRES, ProtocolAdapter
from runtime.rollout.wire.shapes import Events, Json, Refusal
from runtime.rollout.wire.side_requests import Purpose, declared_purpose
from runtime.spec.schema import SamplingSpec

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
COUNTING_PATHS = {"responses": "/v1/responses/input_tokens", "messages": "/v1/messages/count_tokens"}
MODEL = "policy"
MOST_BODY_BYTES = 32 * 2**20
# For a model that takes media, since every request has all the files of its dialogue.
MOST_BODY_BYTES_WITH_MEDIA = 128 * 2**20
# Clients and agents know a full context by these words and this code.
FULL = "prompt is too long: it exceeds this model's maximum context length.", "context_length_exceeded"
OVER = "The episode is over.", "episode_over"


@dataclass
class Tenant:
    """One rollout's place on the server: its key, its adapter and its requests under way."""

    adapter: ProtocolAdapter
    socket: Path
    key: str = field(default_factory=lambda: f"sk-{secrets.token_urlsafe(24)}")
    # What ends the episode goes to whoever runs the agent. The agent itself would only retry.
    ending: asyncio.Future[Exception] = field(default_factory=asyncio.Future)
    work: set[asyncio.Task[Json]] = field(default_factory=set)

    @property
    def is_full(self) -> bool:
        """Whether the agent's work has met the limit of the context, and has had no turn since."""
        return self.adapter.is_full

    async def serve(self, protocol: str, body: Json, purpose: Purpose | None = None) -> Json:
        """Answers one request, and turns any failure into a Refusal for the agent."""
        with self._refusing():
            response, _ = await self.adapter.serve(protocol, body, purpose=purpose)
        return response

    async def count_tokens(self, protocol: str, body: Json) -> int:
        """Counts the tokens of a request's prompt, and turns any failure into a Refusal for the agent."""
        with self._refusing():
            return await self.adapter.count_tokens(protocol, body)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except ContextFull:
            raise Refusal(*FULL) from None
        except InputError as error:
            raise Refusal(str(error)) from None
        except Refusal:
            raise
        except Exception as error:
            if not self.ending.done():
                self.ending.set_result(error)
            raise Refusal(*OVER) from None


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to the rollout host."""
        yield


class GatewayServer:
    """Serves the wire protocols to outside agents. It starts with its first tenant."""

    def __init__(self) -> None:
        self._tenants: dict[str, Tenant] = {}
        self._running: tuple[Path, uvicorn.Server, asyncio.Task[None]] | None = None

    @asynccontextmanager
    async def admit(self, adapter: ProtocolAdapter) -> AsyncIterator[Tenant]:
        """Gives a rollout a key for the length of the block. Its unanswered requests are then cancelled."""
        tenant = Tenant(adapter, self._start())
        self._tenants[tenant.key] = tenant
        try:
            yield tenant
        finally:
            del self._tenants[tenant.key]
            for task in tenant.work:
                task.cancel()

    async def close(self) -> None:
        """Stops the server, if it was started, and removes its socket."""
        if self._running:
            path, server, serving = self._running
            self._running = None
            server.should_exit = True
            server.force_exit = True
            await serving
            rmtree(path.parent, ignore_errors=True)

    def _start(self) -> Path:
        if self._running is None:
            # TMPDIR is not used, since a socket's path must be short.
            path = Path(mkdtemp(prefix="rollhouse-gateway-", dir="/tmp")) / "socket"
            listener = socket(AF_UNIX)
            listener.bind(str(path))
            listener.listen(4096)
            config = uvicorn.Config(
                self._application(), lifespan="off", ws="none", log_config=None, access_log=False, backlog=4096
            )
            server = _Uvicorn(config)
            self._running = path, server, asyncio.create_task(server.serve([listener]))
        return self._running[0]

    def _application(self) -> Starlette:
        routes = [
            *(Route(at, partial(self._answer, protocol), methods=["POST"]) for protocol, at in PATHS.items()),
            *(Route(at, partial(self._count, protocol), methods=["POST"]) for protocol, at in COUNTING_PATHS.items()),
            Route("/v1/models", self._list_models),
            Route("/v1/models/{name:path}", self._show_model),
        ]
        return Starlette(routes=routes, exception_handlers={Refusal: _refuse})

    async def _answer(self, protocol: str, request: Request) -> Response:
        body = await _read_body(request, self._tenant(request))
        # Looked up again, since the rollout may have ended while the body arrived.
        whole = await _while_connected(request, self._tenant(request), protocol, body)
        if body.get("stream"):
            return StreamingResponse(_as_sse(WIRES[protocol].stream(body, whole)), media_type="text/event-stream")
        return _as_json(whole)

    async def _count(self, protocol: str, request: Request) -> Response:
        tenant = self._tenant(request)
        tokens = await tenant.count_tokens(protocol, await _read_body(request, tenant))
        return _as_json({"object": "response.input_tokens", "input_tokens": tokens})

    async def _list_models(self, request: Request) -> Response:
        model = _describe_model(MODEL, self._tenant(request).adapter.gateway.limits)
        return _as_json({"object": "list", "data": [model], "has_more": False, "first_id": MODEL, "last_id": MODEL})

    async def _show_model(self, request: Request) -> Response:
        return _as_json(_describe_model(request.path_params["name"], self._tenant(request).adapter.gateway.limits))

    def _tenant(self, request: Request) -> Tenant:
        key = request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")
        if key not in self._tenants:
            raise Refusal("This key is not that of a rollout in flight.", "invalid_api_key", 401)
        return self._tenants[key]


def _describe_model(name: str, limits: SamplingSpec) -> Json:
    """Describes the policy, under any name, in the fields of OpenAI, of Anthropic and of vLLM."""
    return {
        "id": name,
        "object": "model",
        "created": 0,
        "owned_by": "rollhouse",
        "type": "model",
        "display_name": name,
        "created_at": "1970-01-01T00:00:00Z",
        "max_input_tokens": limits.max_context,
        "max_tokens": limits.max_new_tokens,
        "max_model_len": limits.max_context,
    }


async def _refuse(request: Request, refusal: Exception) -> Response:
    """Writes one body that both OpenAI's and Anthropic's clients read."""
    assert isinstance(refusal, Refusal)
    kind = "authentication_error" if refusal.status == 401 else "invalid_request_error"
    error = {"type": kind, "code": refusal.code, "message": refusal.message}
    return _as_json({"type": "error", "error": error}, refusal.status)


def _as_json(body: Json, status: int = 200) -> Response:
    return Response(json.dumps(body), status, media_type="application/json")


async def _read_body(request: Request, tenant: Tenant) -> Json:
    limit = MOST_BODY_BYTES_WITH_MEDIA if tenant.adapter.gateway.media.kind else MOST_BODY_BYTES
    content = bytearray()
    try:
        async for part in request.stream():
            content += part
            if len(content) > limit:
                raise Refusal(*FULL, status=413)
        body = json.loads(content)
    except (ValueError, RecursionError, ClientDisconnect):
        body = None
    if not isinstance(body, dict):
        raise Refusal("The body must be a JSON object.")
    return body


async def _while_connected(request: Request, tenant: Tenant, protocol: str, body: Json) -> Json:
    """Answers a request, unless the agent hangs up first.

    A turn that the agent gave up on must not be trained on, so it is dropped with the connection.
    """
    work = asyncio.create_task(tenant.serve(protocol, body, declared_purpose(body, request.headers)))
    hung_up = asyncio.ensure_future(request.receive())
    tenant.work.add(work)
    try:
        await asyncio.wait([work, hung_up], return_when=asyncio.FIRST_COMPLETED)
        if not work.done() or work.cancelled():
            raise Refusal(*OVER)
        return work.result()
    finally:
        tenant.work.discard(work)
        work.cancel()
        hung_up.cancel()


async def _as_sse(events: Events) -> AsyncIterator[str]:
    for name, data in events:
        yield (f"event: {name}\n" if name else "") + f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
