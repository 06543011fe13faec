"""Finds what a row holds for the model that the model will not be given, so that none of it is lost in silence."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from runtime.tasks.chats import is_blank, nested
from runtime.tasks.media.cells import BASE64_STARTS, DATA_URLS, MEDIA_FILE, holds_a_file, sources_in
from runtime.tasks.media.choosing import meant_for
from runtime.tasks.media.loading import REFUSALS
from runtime.tasks.names import plain
from runtime.tasks.rows import Note, RowError
from runtime.tasks.task import Task

MEDIA_MARKER = re.compile(r"<\|?(?:image|audio|video)(?:[ _]?\d+|_pad)?\|?>")
MEDIA_COLUMN = re.compile(r"(?:^|_)(?:image|img|picture|photo|audio|speech|video)s?(?:_?\d+|_(?:url|path|file)s?)?$")

SHOW_MEDIA = "To show images or audio, name their column in data.columns.media, or choose it at the import."
SHOW_IT = "To show it to the model, use it in data.template."
# Columns that other trainers give to the model, each with what to do here.
CURES = {
    "system": "If it is a system prompt, name it 'system_prompt'. A dialogue's own system message comes first.",
    "system_prompt": "The dialogue has a system message of its own.",
    "chat_template_kwargs": "Set model.chat_template_kwargs, which holds for every row.",
    "enable_thinking": "Set it in model.chat_template_kwargs, which holds for every row.",
    "functions": "If it lists tools, name it 'tools'.",
    "history": "Give the whole dialogue as one column of messages.",
    **dict.fromkeys(("prefill", "assistant_prefix"), "Make it the assistant's message at the end of 'prompt'."),
    **dict.fromkeys(("documents", "choices", "options"), SHOW_IT),
}


class Omissions:
    """Looks at the tasks of one dataset, and notes each kind of omission once."""

    def __init__(self, used_columns: Collection[str], note: Note) -> None:
        self._used, self._note = {name.partition(".")[0] for name in used_columns} | set(used_columns), note
        self._noted: set[str] = set()

    def check(self, task: Task, place: str) -> None:
        """Notes what the task leaves out. Raises RowError if its prompt points to media that are not shown."""
        filled = {name: value for name, value in task.extra.items() if name not in self._used and _is_filled(value)}
        media = [name for name, value in filled.items() if _is_media(value, _has_media_name(name))]
        marker = _marker_in(task)
        if marker and media:
            why = _why_not_shown(filled[media[0]])
            raise RowError(place, f"the prompt has {marker}, which stands for the column '{media[0]}'. That {why}")
        if marker:
            self.say(
                "marker", f"The prompt on {place} has {marker}. Nothing stands for it, so the model reads it as text."
            )
        for name in media:
            # Beside a picture that is shown, such a column only has its file's name.
            if name not in self._noted and not (task.media and meant_for(name) and not holds_a_file(filled[name])):
                what = f"The column '{name}' holds an image, audio or video, first on {place}."
                self.say(name, f"{what} The model is not shown it. {SHOW_MEDIA}")
        for name, value in filled.items():
            if name not in self._noted and (cure := _cure_for(name)) and not _is_shown(value, task):
                self.say(name, f"The column '{name}' is not given to the model, first on {place}. {cure}")

    def say(self, topic: str, text: str) -> None:
        """Notes the text, unless its topic has been noted before."""
        if topic not in self._noted:
            self._noted.add(topic)
            self._note(text)


def _why_not_shown(cell: Any) -> str:
    """Returns the rest of a sentence about a column of media that the model is not shown."""
    first = next(sources_in(cell), None)
    if first and first.form in ("url", "video"):
        return REFUSALS[first.form]
    return f"is not shown to the model. {SHOW_MEDIA} Or else remove the marker."


def _is_filled(value: Any) -> bool:
    return bool(value) if isinstance(value, list | dict) else not is_blank(value)


def _marker_in(task: Task) -> str | None:
    """Returns the first media marker, such as `<image>`, in the task's user messages, or None."""
    markers = (MEDIA_MARKER.search(message["content"]) for message in task.messages if message["role"] == "user")
    return next((marker[0] for marker in markers if marker), None)


@lru_cache(maxsize=1024)
def _has_media_name(column: str) -> bool:
    return bool(MEDIA_COLUMN.search(plain(str(column))))


@lru_cache(maxsize=1024)
def _cure_for(column: str) -> str | None:
    return CURES.get(plain(str(column)))


def _is_media(value: Any, has_media_name: bool) -> bool:
    """Says whether a value is or names an image, audio or video. The name is not enough: `image` may be a container."""
    match nested(nested(value), "{") if has_media_name else value:
        case str(text):
            is_url = has_media_name and text.startswith(("http://", "https://"))
            is_file = len(text) < 2000 and (has_media_name or " " not in text) and MEDIA_FILE.search(text)
            return bool(is_url or is_file or text.startswith((*DATA_URLS, *BASE64_STARTS)))
        case [first, *_]:
            return _is_media(first, has_media_name)
        case {"bytes": _} | {"sampling_rate": _} | bytes():
            return True
        case dict(fields) if not has_media_name:
            return fields.keys() <= {"path", "bytes"} and _is_media(fields.get("path"), False)
        case None | bool() | int() | float() | []:
            return False
    # An object under such a name, or a picture that a function has made.
    return has_media_name


def _is_shown(value: Any, task: Task) -> bool:
    """Says whether the prompt has the value's text already, as it often has the choices of a question."""
    first = value[0] if isinstance(value, list) else value
    return isinstance(first, str) and any(first in message["content"] for message in task.messages)
