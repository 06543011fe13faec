"""The relay, which runs in a pod and serves the methods of a SupervisedSandbox to the host.

Each call has a connection of the tunnel to itself. The request is a block, in marshal's format. The reply is a block of
JSON, since the host does not unmarshal what comes from a pod. After some replies, the connection goes on to carry a
file, a pipe or a forwarded port.
"""

import asyncio
import json
import marshal
import os
import socket
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import astuple
from types import SimpleNamespace
from typing import Any, TypeVar

from runtime.sandbox import bridges, commands
from runtime.sandbox.background import Background
from runtime.sandbox.channel import Channel
from runtime.sandbox.inside import files
from runtime.sandbox.kubernetes.tunnel import CHUNK_BYTES, Tunnel, receive_block, send_block
from runtime.sandbox.protocol import Role, SandboxError, Service
from runtime.sandbox.supervised import BACKLOG, LOOPBACK, SupervisedSandbox

T = TypeVar("T")
SUPERVISOR_START_SECONDS = 120


class Relay:
    """Each public method but `answer` is a call, and takes the call's connection first."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._sandbox: SupervisedSandbox
        self._services: list[Service] = []
        self._listeners: dict[int, socket.socket] = {}

    async def answer(self, host: socket.socket) -> None:
        """Serves one call."""
        with host, suppress(ConnectionError):
            name, arguments = marshal.loads(await receive_block(host))
            try:
                await getattr(self, name)(host, *arguments)
            except SandboxError as error:
                await send_block(host, json.dumps({"failure": str(error)}).encode())
            except OSError as error:
                await send_block(host, json.dumps({"errno": error.errno, "reason": error.strerror}).encode())

    async def ping(self, host: socket.socket) -> None:
        """Shows that the pod can still be reached."""
        await _reply(host)

    async def put_in_mounts(self, host: socket.socket, entries: list[tuple[str, int, bytes]]) -> None:
        """Makes files in the relay's own container, where the volumes that the sandbox only reads are writable."""
        files.put(entries)
        await _reply(host)

    async def prepare(self, host: socket.socket, cwd: str, settings: dict[str, Any], limits: dict[str, int]) -> None:
        """Makes the sandbox. `settings` are those of CommandLimits, and `limits` those of the supervisor's Limits."""
        self._sandbox = SupervisedSandbox(self._channel, SimpleNamespace(**settings), cwd)
        await self._channel.ask("configure", [], limits)
        await _reply(host)

    async def ask(self, host: socket.socket, name: str, arguments: tuple) -> None:
        """Passes an operation on to the supervisor."""
        await self._channel.ask(name, *arguments)
        await _reply(host)

    async def fetch(self, host: socket.socket, limit: int, name: str, arguments: tuple) -> None:
        """Passes an operation on, and sends the file that results after the reply."""
        content = await self._channel.fetch(limit, name, *arguments)
        await _reply(host)
        await send_block(host, content)

    async def assume(self, host: socket.socket, user: str | None, env: dict[str, str], seconds: float | None) -> None:
        """Takes on a role."""
        await self._sandbox.assume(Role(user, env, seconds))
        await _reply(host)

    async def run(
        self, host: socket.socket, command: str, stdin: bytes, seconds: float | None, env: dict[str, str]
    ) -> None:
        """Runs a command. Its output is cut to size here, so that a flood never reaches the API server."""
        done = await _unless_abandoned(host, self._sandbox.run(command, stdin=stdin, seconds=seconds, env=env))
        await _reply(host, astuple(done))

    async def start(self, host: socket.socket, command: str, env: dict[str, str]) -> None:
        """Starts a service. The reply is its number, and its output follows."""
        service = await self._sandbox.start(command, env=env)
        self._services.append(service)
        await _reply(host, len(self._services) - 1)
        while chunk := await service.stdout.read(CHUNK_BYTES):
            await asyncio.get_running_loop().sock_sendall(host, chunk)

    async def feed(self, host: socket.socket, number: int) -> None:
        """Gives a service all that the host sends after the reply."""
        stdin = self._services[number].stdin
        await _reply(host)
        with suppress(ConnectionError):
            while chunk := await asyncio.get_running_loop().sock_recv(host, CHUNK_BYTES):
                stdin.write(chunk)
                await stdin.drain()
        stdin.close()

    async def wait(self, host: socket.socket, number: int) -> None:
        """Replies with a service's exit code, once it has one."""
        await _reply(host, await self._services[number].wait())

    async def errors(self, host: socket.socket, number: int) -> None:
        """Replies with what a service has written to stderr."""
        await _reply(host, await self._services[number].errors())

    async def listen(self, host: socket.socket, port: int) -> None:
        """Listens on the pod's loopback, which its containers share, and replies with the port."""
        listener = socket.create_server((LOOPBACK, port), backlog=BACKLOG)
        listener.setblocking(False)
        port = listener.getsockname()[1]
        self._listeners[port] = listener
        await _reply(host, port)

    async def accept(self, host: socket.socket, port: int) -> None:
        """Replies when a client has come to a port, and then carries its connection."""
        with await bridges.accept(self._listeners[port]) as client:
            await _reply(host)
            await bridges.copy_both_ways(client, host)

    async def connect(self, host: socket.socket, port: int) -> None:
        """Connects to a port, replies, and then carries the connection."""
        with await bridges.connected(socket.socket(), (LOOPBACK, port)) as server:
            await _reply(host)
            await bridges.copy_both_ways(host, server)


async def _reply(host: socket.socket, result: object = None) -> None:
    await send_block(host, json.dumps({"result": result}).encode())


async def _unless_abandoned(host: socket.socket, work: Awaitable[T]) -> T:
    """Awaits work, and cancels it if the host closes the call's connection."""
    working = asyncio.ensure_future(work)
    abandoned = asyncio.ensure_future(asyncio.get_running_loop().sock_recv(host, 1))
    await asyncio.wait([working, abandoned], return_when=asyncio.FIRST_COMPLETED)
    if working.cancel():
        raise ConnectionResetError
    abandoned.cancel()
    return working.result()


def _reach_supervisor(address: str) -> socket.socket:
    """Connects to the supervisor, whose container may have started later than this one."""
    control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    deadline = time.monotonic() + SUPERVISOR_START_SECONDS
    while control.connect_ex(address):
        if time.monotonic() > deadline:
            raise SystemExit("The supervisor did not start.")
        time.sleep(0.02)
    control.setblocking(False)
    return control


async def _serve(control: socket.socket) -> None:
    relay = Relay(Channel(control))
    calls = Background()
    incoming, _ = await commands.pipe_reader(0, CHUNK_BYTES)
    outgoing = await commands.pipe_writer(1)

    async def send(frame: bytes) -> None:
        outgoing.write(frame)
        await outgoing.drain()

    tunnel = Tunnel(send, on_open=lambda host: calls.start(relay.answer(host)))
    while data := await incoming.read(CHUNK_BYTES):
        tunnel.feed(data)
    # The supervisor sees its socket close, and the kernel then ends every command.
    os._exit(0)


def main(address: str) -> None:
    """Serves the host on stdin and stdout, until it hangs up. `address` is where the supervisor listens."""
    asyncio.run(_serve(_reach_supervisor(address)))
