"""The built-in implementation of Sandbox, which talks to a supervisor process inside.

The channel passes file descriptors, so it serves any back end that can start the supervisor on the same kernel.
On Kubernetes it runs inside the pod, so it and what it imports use only the standard library.
"""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from socket import AF_UNIX
from socket import socket as Socket
from typing import Protocol

from runtime.sandbox import bridges, commands
from runtime.sandbox.background import Background
from runtime.sandbox.channel import Channel
from runtime.sandbox.commands import Output
from runtime.sandbox.protocol import Completed, Role, Sandbox, SandboxError, Service
from runtime.sandbox.transfer import MB, Files

LOOPBACK = "127.0.0.1"
CANNOT_START = 126
BACKLOG = 1024
TIME_IS_UP = "The time that this task allows for commands is used up.\n"


class CommandLimits(Protocol):
    """The settings of SandboxSpec that are applied outside the supervisor."""

    @property
    def timeout(self) -> float: ...
    @property
    def max_output(self) -> int: ...
    @property
    def max_file_mb(self) -> int: ...


class SupervisedSandbox(Files, Sandbox):
    """Runs commands and forwards ports through a supervisor. It gets its file methods from Files."""

    _channel: Channel

    def __init__(self, channel: Channel, spec: CommandLimits, cwd: str) -> None:
        super().__init__(channel, cwd, spec.max_file_mb)
        self._spec = spec
        self._background = Background()
        self._cleanup = ExitStack()
        self._role = Role()
        self._seconds_left = math.inf

    async def run(
        self, command: str, *, stdin: bytes = b"", seconds: float | None = None, env: Mapping[str, str] | None = None
    ) -> Completed:
        if self._seconds_left <= 0:
            return Completed(CANNOT_START, "", TIME_IS_UP)
        try:
            answers, pipes = await self._spawn(command, env, has_input=bool(stdin))
        except OSError as error:
            # Earlier commands have used up the processes or the memory, which is no fault of the sandbox.
            return Completed(CANNOT_START, "", f"Cannot start the command: {error.strerror}\n")
        stdout = self._collect(pipes[0])
        stderr = self._collect(pipes[1])
        if stdin:
            self._background.start(commands.feed(pipes[2], stdin))
        started = time.monotonic()
        try:
            async with asyncio.timeout(min(self._spec.timeout if seconds is None else seconds, self._seconds_left)):
                code, out_of_memory = await commands.ending(answers)
        except TimeoutError:
            code = None
            out_of_memory = False
        self._seconds_left -= time.monotonic() - started
        done = Completed(code, stdout.text(), stderr.text(), out_of_memory)
        stdout.discard()
        stderr.discard()
        return done

    async def start(self, command: str, *, env: Mapping[str, str] | None = None) -> Service:
        try:
            answers, (out, errors, into) = await self._spawn(command, env, has_input=True)
        except OSError as error:
            raise SandboxError(f"cannot start a service: {error.strerror}.") from None
        ended = self._background.start(commands.exit_code(answers))
        stderr = self._collect(errors)
        stdout, transport = await commands.pipe_reader(out, self._spec.max_file_mb * MB)
        self._cleanup.callback(transport.close)
        stdin = await commands.pipe_writer(into)
        self._cleanup.callback(stdin.close)
        return commands.RunningService(stdin, stdout, stderr, ended)

    async def end_processes(self) -> None:
        await self._channel.ask("end_processes")

    async def assume(self, role: Role) -> None:
        try:
            await self._channel.ask("set_user", role.user)
        except OSError:
            raise SandboxError(f"the image has no user '{role.user}'.") from None
        self._role = role
        self._seconds_left = role.seconds or math.inf

    async def forward_to_host(self, socket: Path, port: int = 0) -> int:
        listener = self._cleanup.enter_context(await self._socket_inside())
        listener.bind((LOOPBACK, port))
        listener.listen(BACKLOG)
        self._background.start(bridges.relay(listener, lambda: bridges.connected(Socket(AF_UNIX), str(socket))))
        return listener.getsockname()[1]

    async def forward_to_sandbox(self, port: int) -> Path:
        async def connect() -> Socket:
            return await bridges.connected(await self._socket_inside(), (LOOPBACK, port))

        listener, path = bridges.nameless_listener(self._cleanup)
        listener.listen(BACKLOG)
        self._background.start(bridges.relay(listener, connect))
        return path

    async def close(self) -> None:
        """Stops the host's background work for this sandbox, and closes its pipes and sockets."""
        with self._cleanup:
            await self._background.stop()

    async def _spawn(self, command: str, env: Mapping[str, str] | None, has_input: bool) -> tuple[Socket, list[int]]:
        return await self._channel.begin("spawn", command, self.cwd, {**self._role.env, **(env or {})}, has_input)

    async def _socket_inside(self) -> Socket:
        [descriptor] = await self._channel.ask("socket")
        return Socket(fileno=descriptor)

    def _collect(self, pipe: int) -> Output:
        output = Output(pipe, self._spec.max_output)
        self._background.start(output.collect())
        return output
