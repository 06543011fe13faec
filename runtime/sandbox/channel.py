"""The host's end of the conversation with a sandbox's supervisor, which inside/supervisor.py describes."""

import asyncio
import errno
import marshal
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runtime.sandbox.protocol import SandboxError

# The supervisor may run on an older Python.
MARSHAL_VERSION = 4
ANSWER_SECONDS = 300


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Returns the two ends of a new connection: the host's, and the sandbox's."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    ours.setblocking(False)
    return ours, theirs


@contextmanager
def memory_file(content: bytes) -> Iterator[int]:
    """Yields the descriptor of a file in memory that holds `content`."""
    with os.fdopen(os.memfd_create("rollhouse"), "w+b") as file:
        file.write(content)
        file.seek(0)
        yield file.fileno()


async def readable(descriptor: int) -> None:
    """Waits until a descriptor has data, or has reached its end."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


async def receive(answers: socket.socket) -> tuple[int, list[int]]:
    """Waits for one answer from the supervisor, and returns its number and its descriptors."""
    await readable(answers.fileno())
    message, descriptors, flags, _ = socket.recv_fds(answers, 16, 3)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    if flags & socket.MSG_CTRUNC:
        raise SandboxError("this process has too many open files. Raise `ulimit -n`.")
    if not message:
        raise SandboxError("the sandbox has ended.")
    return int(message), descriptors


def _drain(descriptor: int, limit: int) -> bytes:
    with open(descriptor, "rb") as file:
        size = os.fstat(descriptor).st_size
        if size > limit:
            raise OSError(errno.EFBIG, "Larger than sandbox.max_file_mb")
        return file.read(size)


class Channel:
    """Sends requests to one sandbox's supervisor. Each has its own socket for answers, so many can run at once."""

    def __init__(self, control: socket.socket) -> None:
        self._control = control

    async def ask(self, name: str, *arguments: Any) -> list[int]:
        """Runs an operation, and returns the descriptors of its answer. Raises OSError if the operation did."""
        answers, descriptors = await self.begin(name, *arguments)
        answers.close()
        return descriptors

    async def fetch(self, limit: int, name: str, *arguments: Any) -> bytes:
        """Runs an operation whose result is a file of at most `limit` bytes, and returns its content."""
        [file] = await self.ask(name, *arguments)
        return await asyncio.to_thread(_drain, file, limit)

    async def begin(self, name: str, *arguments: Any) -> tuple[socket.socket, list[int]]:
        """Does what `ask` does, and also returns the socket on which any further answer will come."""
        answers = await self._send(marshal.dumps((name, arguments), MARSHAL_VERSION))
        try:
            try:
                async with asyncio.timeout(ANSWER_SECONDS):
                    code, descriptors = await receive(answers)
            except TimeoutError:
                raise SandboxError(f"the sandbox did not answer in {ANSWER_SECONDS} s.") from None
            if code:
                raise OSError(code, os.strerror(code))
        except BaseException:
            answers.close()
            raise
        return answers, descriptors

    async def _send(self, request: bytes) -> socket.socket:
        try:
            ours, theirs = socket_pair()
            with theirs, memory_file(request) as file:
                while True:
                    try:
                        socket.send_fds(self._control, [b"."], [file, theirs.fileno()])
                        return ours
                    except BlockingIOError:
                        await asyncio.sleep(0.01)
        except OSError as error:
            raise SandboxError(f"cannot reach the sandbox: {error.strerror}.") from None
