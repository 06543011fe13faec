"""The implementation of Sandbox whose methods are calls to a pod's relay."""

import asyncio
import signal
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from socket import AF_UNIX
from socket import socket as Socket

from runtime.sandbox import bridges
from runtime.sandbox.background import Background
from runtime.sandbox.kubernetes.link import Link
from runtime.sandbox.protocol import Completed, Role, Sandbox, SandboxError, Service
from runtime.sandbox.supervised import BACKLOG
from runtime.sandbox.transfer import Files


class RemoteSandbox(Files, Sandbox):
    """Runs commands and forwards ports through a relay. It gets its file methods from Files."""

    def __init__(self, link: Link, cwd: str, max_file_mb: int) -> None:
        super().__init__(link, cwd, max_file_mb)
        self._link = link
        self._background = Background()
        self._cleanup = ExitStack()

    async def run(
        self, command: str, *, stdin: bytes = b"", seconds: float | None = None, env: Mapping[str, str] | None = None
    ) -> Completed:
        return Completed(*await self._link.call("run", command, stdin, seconds, dict(env or {})))

    async def start(self, command: str, *, env: Mapping[str, str] | None = None) -> Service:
        output, number = await self._link.begin("start", command, dict(env or {}))
        stdout, unused = await asyncio.open_unix_connection(sock=output, limit=self._max_bytes)
        self._cleanup.callback(unused.close)
        into, _ = await self._link.begin("feed", number)
        _, stdin = await asyncio.open_unix_connection(sock=into)
        self._cleanup.callback(stdin.close)
        ended = self._background.start(self._exit_code(number))
        return RemoteService(stdin, stdout, self._link, number, ended)

    async def end_processes(self) -> None:
        await self._link.ask("end_processes")

    async def assume(self, role: Role) -> None:
        await self._link.call("assume", role.user, dict(role.env), role.seconds)

    async def forward_to_host(self, socket: Path, port: int = 0) -> int:
        port = await self._link.call("listen", port)
        self._background.start(self._serve_port(port, socket))
        return port

    async def forward_to_sandbox(self, port: int) -> Path:
        listener, path = bridges.nameless_listener(self._cleanup)
        listener.listen(BACKLOG)
        self._background.start(bridges.relay(listener, lambda: self._connection("connect", port)))
        return path

    async def close(self) -> None:
        """Stops the host's background work for this sandbox, and closes its sockets."""
        with self._cleanup:
            await self._background.stop()

    async def _exit_code(self, number: int) -> int | SandboxError:
        try:
            return await self._link.call("wait", number)
        except SandboxError as error:
            # Returned, since asyncio would log it for a service that nobody waits for.
            return error

    async def _serve_port(self, port: int, socket: Path) -> None:
        try:
            await bridges.join_each(
                lambda: self._connection("accept", port), lambda: bridges.connected(Socket(AF_UNIX), str(socket))
            )
        except* SandboxError:
            # The pod has gone, and whoever uses it next is told why.
            pass

    async def _connection(self, call: str, port: int) -> Socket:
        connection, _ = await self._link.begin(call, port)
        return connection


class RemoteService:
    """The Service of a command that a relay has started."""

    def __init__(
        self,
        stdin: asyncio.StreamWriter,
        stdout: asyncio.StreamReader,
        link: Link,
        number: int,
        ended: asyncio.Task[int | SandboxError],
    ) -> None:
        self.stdin = stdin
        self.stdout = stdout
        self._link = link
        self._number = number
        self._ended = ended

    async def wait(self) -> int:
        # Giving up on the wait does not end the service.
        await asyncio.wait([self._ended])
        outcome = 128 + signal.SIGKILL if self._ended.cancelled() else self._ended.result()
        if isinstance(outcome, SandboxError):
            raise outcome
        return outcome

    async def errors(self) -> str:
        # It is asked for in order to word another error, which it must not replace.
        with suppress(SandboxError):
            return await self._link.call("errors", self._number)
        return ""
