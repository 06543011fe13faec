"""Forwards ports between a sandbox's loopback and Unix sockets of the host.

It works because a socket that was made inside the sandbox stays in that network, whichever process holds it.
"""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from runtime.sandbox.protocol import SandboxError

# More wait their turn, so that one sandbox cannot use up the host's descriptors.
MAX_CONNECTIONS = 128
CHUNK = 65536
Connect = Callable[[], Awaitable[socket.socket]]


def nameless_listener(cleanup: ExitStack) -> tuple[socket.socket, Path]:
    """Makes a Unix socket and a path to it. It is in no folder, so none is left if this process is killed."""
    listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    with TemporaryDirectory(prefix="rollhouse-") as folder:
        listener.bind(f"{folder}/s")
        handle = os.open(f"{folder}/s", os.O_PATH)
    cleanup.callback(os.close, handle)
    return listener, Path(f"/proc/{os.getpid()}/fd/{handle}")


async def connected(unconnected: socket.socket, address: str | tuple[str, int]) -> socket.socket:
    """Connects a socket and returns it. If that fails, the socket is closed."""
    try:
        unconnected.setblocking(False)
        await asyncio.get_running_loop().sock_connect(unconnected, address)
    except BaseException:
        unconnected.close()
        raise
    return unconnected


async def relay(listener: socket.socket, connect: Connect) -> None:
    """Joins each client of `listener` to a new connection from `connect`, until it is cancelled."""
    listener.setblocking(False)
    await join_each(lambda: accept(listener), connect)


async def join_each(next_client: Connect, connect: Connect) -> None:
    """Joins each connection from `next_client` to a new one from `connect`, until it is cancelled."""
    room = asyncio.Semaphore(MAX_CONNECTIONS)
    async with asyncio.TaskGroup() as connections:
        while True:
            await room.acquire()
            client = await next_client()
            joining = connections.create_task(_join(client, connect))
            joining.add_done_callback(lambda _: room.release())


async def accept(listener: socket.socket) -> socket.socket:
    """Waits for a listener's next client."""
    while True:
        try:
            return (await asyncio.get_running_loop().sock_accept(listener))[0]
        except OSError:
            # Out of descriptors for now. The client waits in the backlog.
            await asyncio.sleep(0.1)


async def _join(client: socket.socket, connect: Connect) -> None:
    # If nothing answers on the far side, the client sees its connection close.
    with client, suppress(OSError, SandboxError), await connect() as server:
        await copy_both_ways(client, server)


async def copy_both_ways(client: socket.socket, server: socket.socket) -> None:
    """Sends each socket what the other receives, until both have reached their ends."""
    for end in (client, server):
        if end.family == socket.AF_INET:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    async with asyncio.TaskGroup() as directions:
        directions.create_task(_copy(client, server))
        directions.create_task(_copy(server, client))


async def _copy(source: socket.socket, target: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while chunk := await loop.sock_recv(source, CHUNK):
            await loop.sock_sendall(target, chunk)
            # Neither call yields while there is data and room.
            await asyncio.sleep(0)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
