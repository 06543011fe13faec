"""Keeps a task's images and audio when `data.template` words its prompt anew."""

from dataclasses import replace

from runtime.media.marks import MARK, kind_of, names_in
from runtime.tasks.media.cells import names_in_cell
from runtime.tasks.media.choosing import number_of
from runtime.tasks.media.markers import Pairing, marks_of
from runtime.tasks.task import Task


def with_text(task: Task, position: int, text: str, place: str) -> Task:
    """Returns the task with another text in one message. Raises RowError if its markers and items do not pair up.

    The message's items fill the markers in the text. Those that it has no marker and no mark for go first.
    """
    known = _known_to(task) if task.media or "<" in text else []
    if known:
        own = [name for name in names_in(task.messages[position]["content"]) if name in known]
        # Only a list can have one picture twice, which counts towards the numbers of those after it.
        lists = [names for cell in task.columns.values() if len(names := names_in_cell(cell)) > 1]
        pairing = Pairing([text], own, place)
        for kind in sorted({kind_of(name) for name in known}):
            pairing.fill(kind, task.columns, lists[0] if len(lists) == 1 and set(lists[0]) == set(known) else known)
        text = marks_of(pairing.waiting) + pairing.texts[0]
    messages = list(task.messages)
    messages[position] = messages[position] | {"content": text}
    shown = {name for message in messages for name in names_in(message["content"])} if known else ()
    return replace(task, messages=messages, extra=task.columns, media=[name for name in known if name in shown])


def without_marks(text: str, task: Task) -> str:
    """Returns a text without the marks of a task's items."""
    return MARK.sub(lambda mark: "" if mark[1] in task.media else mark[0], text)


def _known_to(task: Task) -> list[str]:
    """Returns the task's items, and those in columns such as `image_2` that its prompt had no marker for."""
    numbered = (name for column, cell in task.extra.items() if number_of(column) >= 0 for name in names_in_cell(cell))
    return list(dict.fromkeys([*task.media, *numbered]))
