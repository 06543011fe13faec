"""The host's end of the conversation with a pod's relay, which relay.py describes."""

import asyncio
import json
import marshal
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from aiohttp import ClientWebSocketResponse, WSMsgType

from runtime.sandbox.background import Background
from runtime.sandbox.channel import MARSHAL_VERSION
from runtime.sandbox.kubernetes.tunnel import Tunnel, receive_block, send_block
from runtime.sandbox.protocol import SandboxError

# In Kubernetes' protocol for `exec`, the first byte of a message says which stream it belongs to.
STDIN, STDOUT = b"\0", b"\1"
# Pings also keep a load balancer from closing a stream that looks idle.
PING_SECONDS = 20
SILENCE_SECONDS = 180
CLOSE_SECONDS = 5
KEPT_ERROR_BYTES = 400


class Link:
    """Makes calls to one relay. `explain` gives the error for a sandbox that has ended, from the relay's last words."""

    def __init__(self, stream: ClientWebSocketResponse, explain: Callable[[str], Awaitable[SandboxError]]) -> None:
        self._stream = stream
        self._explain = explain
        self._tunnel = Tunnel(self.send)
        self._last_words = b""
        self._is_open = True
        self._background = Background()
        self._background.start(self._receive())
        self._background.start(self._keep_alive())

    async def send(self, data: bytes) -> None:
        """Writes to the relay's input. Raises ConnectionError if the stream has ended."""
        await self._stream.send_bytes(STDIN + data)

    async def call(self, name: str, *arguments: Any) -> Any:
        """Calls a method of Relay, and returns its result. Raises OSError if that did, or else SandboxError."""
        connection, result = await self.begin(name, *arguments)
        connection.close()
        return result

    async def begin(self, name: str, *arguments: Any) -> tuple[socket.socket, Any]:
        """Does what `call` does, and also returns the connection, for what follows the reply."""
        connection = await self._open_connection()
        try:
            try:
                await send_block(connection, marshal.dumps((name, arguments), MARSHAL_VERSION))
                reply = json.loads(await receive_block(connection))
            except ConnectionError:
                raise await self._loss() from None
            if "errno" in reply:
                raise OSError(reply["errno"], reply["reason"])
            if "failure" in reply:
                raise await self._explain(reply["failure"])
        except BaseException:
            connection.close()
            raise
        return connection, reply["result"]

    async def ask(self, name: str, *arguments: Any) -> None:
        """Runs one of the supervisor's operations."""
        await self.call("ask", name, arguments)

    async def fetch(self, limit: int, name: str, *arguments: Any) -> bytes:
        """Runs an operation whose result is a file of at most `limit` bytes, and returns its content."""
        connection, _ = await self.begin("fetch", limit, name, arguments)
        with connection:
            try:
                return await receive_block(connection)
            except ConnectionError:
                raise await self._loss() from None

    async def close(self) -> None:
        """Hangs up, which ends the relay and the supervisor."""
        await self._background.stop()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stream.close(), CLOSE_SECONDS)

    async def _open_connection(self) -> socket.socket:
        if not self._is_open:
            raise await self._loss()
        try:
            return self._tunnel.open()
        except OSError as error:
            # As an OSError, it would pass for the fault of a file that the model made.
            raise SandboxError(f"cannot reach the sandbox: {error.strerror}. Raise `ulimit -n`.") from None

    async def _loss(self) -> SandboxError:
        words = self._last_words.decode(errors="replace").strip()
        return await self._explain(f"the connection to the sandbox has ended. {words}".strip())

    async def _receive(self) -> None:
        try:
            with suppress(TimeoutError):
                while (message := await self._stream.receive(SILENCE_SECONDS)).type == WSMsgType.BINARY:
                    if message.data.startswith(STDOUT):
                        self._tunnel.feed(message.data[1:])
                    else:
                        self._last_words = (self._last_words + message.data[1:])[-KEPT_ERROR_BYTES:]
        finally:
            self._is_open = False
            await self._tunnel.close()

    async def _keep_alive(self) -> None:
        while self._is_open:
            await asyncio.sleep(PING_SECONDS)
            with suppress(SandboxError):
                await self.call("ping")
