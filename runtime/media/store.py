"""A folder of media, in which each item is stored once, under its name."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from runtime.media.item import Media
from runtime.media.marks import NAME
from runtime.storage import artifacts


@dataclass(frozen=True)
class MediaStore:
    """The media of one dataset version, run or job."""

    url: str

    @classmethod
    def under(cls, owner_url: str) -> Self:
        """Returns the store inside its owner's folder, with which it is backed up and deleted."""
        return cls(f"{owner_url}/media")

    def put(self, media: Media) -> None:
        """Stores an item, unless it is there already."""
        if not self.has(media.name):
            artifacts.write_atomically(self.url_of(media.name), media.content)

    def has(self, name: str) -> bool:
        """Says whether an item is stored."""
        return artifacts.exists(self.url_of(name))

    def read(self, name: str) -> Media:
        """Returns an item, or raises FileNotFoundError."""
        return Media(name, artifacts.read(self.url_of(name)))

    def names(self) -> list[str]:
        """Returns the names of all its items."""
        return sorted(filter(NAME.fullmatch, artifacts.list_folder(self.url)))

    def clone_from(self, other: "MediaStore", names: Iterable[str]) -> None:
        """Takes over those of the items that another store has. On a local disk, the two then share the files."""
        if wanted := set(names):
            for name in wanted.intersection(other.names()).difference(self.names()):
                artifacts.clone_file(other.url_of(name), self.url_of(name))

    def remove(self, names: Iterable[str]) -> None:
        """Removes those of the items that are stored."""
        for name in names:
            artifacts.remove(self.url_of(name))

    def url_of(self, name: str) -> str:
        """Returns where an item is stored. Any text that is no item's name raises FileNotFoundError."""
        if not NAME.fullmatch(name):
            raise FileNotFoundError(f"{name!r:.80} is not the name of an image or of audio.")
        return f"{self.url}/{name}"


@dataclass(frozen=True, slots=True)
class StoredMedia:
    """The `Ref` to the content of an item in a store."""

    store: MediaStore
    name: str

    async def fetch(self) -> bytes:
        return (await asyncio.to_thread(self.store.read, self.name)).content


@dataclass(frozen=True)
class TaskMedia:
    """The stores that hold the media of a run's or a job's tasks."""

    # Takes the media of tasks that are read from a file or made at launch, for as long as the tasks are loaded.
    loaded: MediaStore
    of_datasets: tuple[MediaStore, ...] = ()

    @classmethod
    def of(cls, scratch_url: str, dataset_urls: Iterable[str] = ()) -> Self:
        """`scratch_url` is a folder that the rollout hosts can read, and that its owner removes in the end."""
        return cls(MediaStore.under(scratch_url), tuple(map(MediaStore.under, dataset_urls)))

    def keep(self, media: Media) -> None:
        """Stores an item of a task that is being loaded."""
        self.loaded.put(media)

    def read(self, name: str) -> Media:
        """Returns an item from whichever store has it. Raises StoreError if none has."""
        for store in (*self.of_datasets, self.loaded):
            with suppress(FileNotFoundError):
                return store.read(name)
        raise artifacts.StoreError(f"A task's file {name} is missing from its dataset. Import the dataset again.")
