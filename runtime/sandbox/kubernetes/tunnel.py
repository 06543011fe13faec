"""Carries many connections over one stream of bytes. The host and the relay each run one end.

Each end of a connection is a local socket. Only a few chunks of a connection are in flight at once, so one that nobody
reads neither fills the memory nor holds up the others.
"""

import asyncio
import itertools
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import IntEnum

from runtime.sandbox.background import Background

# A frame's kind, the number of its connection, and the size of its data.
HEADER = struct.Struct("!BII")
CHUNK_BYTES = 65536
CHUNKS_IN_FLIGHT = 16
BLOCK_SIZE = struct.Struct("!Q")


class Frame(IntEnum):
    """The kinds of frame."""

    OPEN = 0
    # With no data, it is the end of that direction.
    DATA = 1
    # A chunk has been delivered, so another may be sent.
    DELIVERED = 2
    # The reader has gone, so the writer is to get a broken pipe.
    REFUSED = 3


class _Connection:
    def __init__(self, number: int, end: socket.socket) -> None:
        self.number = number
        self.end = end
        self.arrived: asyncio.Queue[bytes] = asyncio.Queue()
        self.room = asyncio.Semaphore(CHUNKS_IN_FLIGHT)


class Tunnel:
    """One end of the stream. Only the host's end opens connections, and only the relay's has `on_open`."""

    def __init__(
        self, send: Callable[[bytes], Awaitable[None]], on_open: Callable[[socket.socket], object] | None = None
    ) -> None:
        self._send = send
        self._on_open = on_open
        self._numbers = itertools.count()
        self._connections: dict[int, _Connection] = {}
        self._unread = bytearray()
        self._background = Background()

    def open(self) -> socket.socket:
        """Returns a socket whose other end is given to the far side's `on_open`."""
        return self._add(next(self._numbers), announce=True)

    def feed(self, data: bytes) -> None:
        """Takes the next bytes that have come from the far side."""
        self._unread += data
        while len(self._unread) >= HEADER.size:
            kind, number, size = HEADER.unpack_from(self._unread)
            end = HEADER.size + size
            if len(self._unread) < end:
                return
            self._receive(kind, number, bytes(self._unread[HEADER.size : end]))
            del self._unread[:end]

    async def close(self) -> None:
        """Ends every connection."""
        await self._background.stop()

    def _receive(self, kind: int, number: int, data: bytes) -> None:
        if kind == Frame.OPEN and self._on_open:
            self._on_open(self._add(number, announce=False))
        # The last acknowledgements may come after a connection has ended.
        elif connection := self._connections.get(number):
            if kind == Frame.DATA:
                connection.arrived.put_nowait(data)
            elif kind == Frame.DELIVERED:
                connection.room.release()
            elif kind == Frame.REFUSED:
                connection.end.shutdown(socket.SHUT_RD)

    def _add(self, number: int, announce: bool) -> socket.socket:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        theirs.setblocking(False)
        self._connections[number] = _Connection(number, ours)
        self._background.start(self._carry(self._connections[number], announce))
        return theirs

    async def _carry(self, connection: _Connection, announce: bool) -> None:
        try:
            if announce:
                await self._send_frame(Frame.OPEN, connection)
            async with asyncio.TaskGroup() as directions:
                directions.create_task(self._carry_out(connection))
                directions.create_task(self._carry_in(connection))
        finally:
            del self._connections[connection.number]
            connection.end.close()

    async def _carry_out(self, connection: _Connection) -> None:
        with suppress(ConnectionError):
            while chunk := await asyncio.get_running_loop().sock_recv(connection.end, CHUNK_BYTES):
                await connection.room.acquire()
                await self._send_frame(Frame.DATA, connection, chunk)
        await self._send_frame(Frame.DATA, connection)

    async def _carry_in(self, connection: _Connection) -> None:
        while chunk := await connection.arrived.get():
            try:
                await asyncio.get_running_loop().sock_sendall(connection.end, chunk)
            except ConnectionError:
                await self._send_frame(Frame.REFUSED, connection)
            await self._send_frame(Frame.DELIVERED, connection)
        connection.end.shutdown(socket.SHUT_WR)

    async def _send_frame(self, kind: Frame, connection: _Connection, data: bytes = b"") -> None:
        # Whoever reads the stream sees it end, and closes the tunnel.
        with suppress(ConnectionError):
            await self._send(HEADER.pack(kind, connection.number, len(data)) + data)


async def send_block(connection: socket.socket, block: bytes) -> None:
    """Sends bytes, with their size before them."""
    loop = asyncio.get_running_loop()
    await loop.sock_sendall(connection, BLOCK_SIZE.pack(len(block)))
    if block:
        await loop.sock_sendall(connection, block)


async def receive_block(connection: socket.socket) -> bytes:
    """Returns what `send_block` sent, and reads no further. Raises ConnectionError if the connection ends first."""
    [size] = BLOCK_SIZE.unpack(await _receive_exactly(connection, BLOCK_SIZE.size))
    return await _receive_exactly(connection, size)


async def _receive_exactly(connection: socket.socket, size: int) -> bytes:
    chunks = []
    while size:
        chunk = await asyncio.get_running_loop().sock_recv(connection, min(size, CHUNK_BYTES))
        if not chunk:
            raise ConnectionResetError
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)
