"""The image and audio files that an engine has been sent."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from cachetools import LRUCache

from runtime.trajectory import Ref

T = TypeVar("T")
KEPT_BYTES = 2**30


class FileCache(Generic[T]):
    """Fetches each file once, and keeps the most recently used. So a dialogue's later turn brings only new media."""

    def __init__(self, convert: Callable[[bytes], T], size_of: Callable[[T], int]) -> None:
        """`convert` turns a file into what the engine keeps of it, and `size_of` gives the bytes of that."""
        self._convert = convert
        self._files = LRUCache[str, T](KEPT_BYTES, getsizeof=size_of)
        # The rollouts of a group all ask for their task's files at once.
        self._fetching = asyncio.Lock()

    async def fetch(self, files: Mapping[str, Ref[bytes]]) -> dict[str, T]:
        """Returns what is kept of each of a request's files, by name."""
        return {name: self._files.get(name) or await self._fetch(name, file) for name, file in files.items()}

    async def _fetch(self, name: str, file: Ref[bytes]) -> T:
        async with self._fetching:
            if name not in self._files:
                self._files[name] = await asyncio.to_thread(self._convert, await file.fetch())
            return self._files[name]
