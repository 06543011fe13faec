"""Brings images and audio into rollouts. Each is read, measured and stored once, however many rollouts show it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakValueDictionary

from runtime.distributed.payloads import LocalStore, PayloadStore
from runtime.errors import InputError
from runtime.media.errors import MediaError
from runtime.media.item import Content, Media
from runtime.media.marks import Kind, join_parts, kind_of
from runtime.media.spans import Expansion
from runtime.media.store import TaskMedia
from runtime.tasks.task import Task
from runtime.trajectory import Ref

# What the model reads in place of an item that it comes across and cannot be given.
LEFT_OUT = {
    "image": "[An image was left out here, because you cannot see images.]",
    "audio": "[A recording was left out here, because you cannot hear audio.]",
}
LEFT_OUT_NOTICE = (
    "A tool or an agent gave {kind} content, and the model got a note in its place. To show it to a model that can "
    "take it, set model.encoder to 'frozen'. See docs/how-to/images-and-audio.md."
)


class Expander(Protocol):
    """The part of a model's processor that a rollout needs."""

    kind: Kind

    def expansion(self, content: bytes) -> Expansion:
        """Returns what stands for a file in a prompt. Raises MediaError if the model cannot take that file."""


@dataclass(frozen=True)
class _Held:
    """An item that is ready to be shown."""

    file: Ref[bytes]
    expansion: Expansion


class MediaShelf:
    """The media of all of a host's rollouts. An item stays for as long as one of them has it."""

    def __init__(
        self, expander: Expander | None = None, payloads: PayloadStore | None = None, of_tasks: TaskMedia | None = None
    ) -> None:
        """With no `expander`, the model takes only text."""
        self._expander = expander
        self._payloads = payloads or LocalStore()
        self._of_tasks = of_tasks
        self._held = WeakValueDictionary[str, asyncio.Task[_Held]]()
        # The kinds of media that a model has been given a note for.
        self.left_out: set[Kind] = set()

    @property
    def kind(self) -> Kind | None:
        """The kind of media that the model takes, if any."""
        return self._expander.kind if self._expander else None

    @property
    def notices(self) -> tuple[str, ...]:
        """What the run's log should say of the media that were left out."""
        return tuple(LEFT_OUT_NOTICE.format(kind=kind) for kind in sorted(self.left_out))

    def expansions_of(self, task: Task) -> dict[str, Expansion]:
        """Returns what stands for each of a task's items in a prompt. It reads their files, and keeps nothing."""
        return {name: self._expand_for(task, self._read(task, name)) for name in task.media}

    def hold(self, media: Media) -> asyncio.Task[_Held]:
        """Starts to make an item of the model's kind ready, unless a rollout has it. Keep the task to keep the item."""
        expander = self._expander
        assert expander is not None, "The caller has checked the kind."
        return self._once(media.name, lambda: self._stored(media, expander.expansion(media.content)))

    def hold_of_task(self, task: Task, name: str) -> asyncio.Task[_Held]:
        """Does what `hold` does, for an item of a task. If that cannot be shown, the result is an InputError."""

        def make() -> _Held:
            media = self._read(task, name)
            return self._stored(media, self._expand_for(task, media))

        return self._once(name, make)

    def _once(self, name: str, make: Callable[[], _Held]) -> asyncio.Task[_Held]:
        # On a thread: a bucket is slow, and a full payload store blocks its writer.
        return self._held.get(name) or self._held.setdefault(name, asyncio.create_task(asyncio.to_thread(make)))

    def _stored(self, media: Media, expansion: Expansion) -> _Held:
        return _Held(self._payloads.put(media.content), expansion)

    def _read(self, task: Task, name: str) -> Media:
        if kind_of(name) != self.kind:
            raise InputError(f"Task '{task.id}' has {kind_of(name)} content, which this run's model does not take.")
        assert self._of_tasks is not None, "Whoever loads tasks to roll them out says where their media are."
        return self._of_tasks.read(name)

    def _expand_for(self, task: Task, media: Media) -> Expansion:
        assert self._expander is not None, "`_read` has checked the kind."
        try:
            return self._expander.expansion(media.content)
        except MediaError as error:
            raise InputError(f"The {media.kind} of task '{task.id}' {error}") from None


class RolloutMedia:
    """The images and audio that one rollout has been given. Only their marks are shown to the model as media."""

    def __init__(self, shelf: MediaShelf | None = None) -> None:
        self._shelf = shelf or MediaShelf()
        self._holds: dict[str, asyncio.Task[_Held]] = {}
        # Both are by name.
        self.expansions: dict[str, Expansion] = {}
        self.files: dict[str, Ref[bytes]] = {}

    @property
    def kind(self) -> Kind | None:
        """The kind of media that the model takes, if any."""
        return self._shelf.kind

    async def add_task(self, task: Task) -> None:
        """Takes the media of a task. Raises InputError if the model cannot be shown one of them."""
        for name in task.media:
            await self._take(name, self._shelf.hold_of_task(task, name))

    async def text_of(self, content: Content) -> str:
        """Takes the media in some content, and returns it as the text of a message, with their marks."""
        if isinstance(content, str):
            return content
        return join_parts([part if isinstance(part, str) else await self._mark_of(part) for part in content])

    async def _mark_of(self, media: Media) -> str:
        """Takes an item and returns its mark, or else a note that says why the model does not get it."""
        if media.kind != self.kind:
            self._shelf.left_out.add(media.kind)
            return LEFT_OUT[media.kind]
        try:
            await self._take(media.name, self._shelf.hold(media))
        except MediaError as error:
            return f"[Some {media.kind} content was left out here, because it {error}]"
        return media.mark

    async def _take(self, name: str, hold: asyncio.Task[_Held]) -> None:
        # Other rollouts may be waiting for it too, so this one's time limit must not cancel it.
        held = await asyncio.shield(hold)
        self._holds[name] = hold
        self.expansions[name] = held.expansion
        self.files[name] = held.file
