"""Reads the images and audio of each row, and puts them in its task."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from runtime.media.errors import MediaError
from runtime.media.item import Keep
from runtime.media.marks import Kind, Mark, kind_of, names_in
from runtime.spec.sources import Columns
from runtime.tasks.beside import Beside
from runtime.tasks.chats import nested, parsed
from runtime.tasks.layout import value_at
from runtime.tasks.media.cells import LONGEST_PATH, Source, names_in_cell, sources_in
from runtime.tasks.media.choosing import MediaColumns, meant_for, number_of
from runtime.tasks.media.loading import load
from runtime.tasks.media.markers import MARKER, NOUNS, Pairing, marks_of, numbered_items
from runtime.tasks.media.parts import Marking, kinds_awaited, messages_with_media, with_marks
from runtime.tasks.omissions import Omissions
from runtime.tasks.rows import Note, Row, RowError
from runtime.tasks.task import Task

MOST_ITEMS = 64
# Many datasets ask several questions of one picture, in rows that follow each other.
FILES_REMEMBERED = 1024


@dataclass
class MarkedRow:
    """A row in which the items to show have been replaced by their marks."""

    row: Row
    # The names of all those items, and of those in columns of their own, which have yet to be given a place.
    names: list[str] = field(default_factory=list)
    in_columns: list[str] = field(default_factory=list)
    # The kinds of which each marker must have an item. Any other marker is text, as `<audio>` is in a web page.
    kinds: set[Kind] = field(default_factory=set)


class RowMedia:
    """Finds the media in the rows of one dataset."""

    def __init__(self, columns: Columns, head: list[Row], note: Note, keep: Keep) -> None:
        """`columns` are complete, and `head` is the dataset's first rows. `keep` is given each item."""
        self._columns = MediaColumns(columns, head, note)
        self._dialogues = [] if columns.media == [] else list(filter(None, [*columns.prompt, columns.answer]))
        self._keep = keep
        self._name_of_file = lru_cache(FILES_REMEMBERED)(self._name_of)

    def read(self, row: Row) -> MarkedRow:
        """Checks and keeps a row's items. Raises RowError if one cannot be shown."""
        columns = self._columns.of(row)
        dialogues = self._dialogues_in(row)
        marked = MarkedRow(row)
        if not columns and not dialogues:
            return marked
        values = row.values
        for column in columns:
            values = self._read_column(column, values, marked)
        for column, messages in dialogues.items():
            marked.kinds |= kinds_awaited(messages)
            count = len(marked.names)
            messages = with_marks(messages, self._marking(column, marked))
            values = _with_value(values, column, messages) if marked.names[count:] else values
        marked.kinds |= {kind_of(name) for name in marked.in_columns}
        marked.kinds |= set() if marked.names else self._columns.kinds
        marked.row = replace(row, values=values)
        return marked

    def files_named(self, row: Row) -> list[str]:
        """Returns the paths that `read` would look for, as the row writes them."""
        sources = [source for column in self._columns.of(row) for source in sources_in(value_at(row.values, column))]

        def collect(source: Source) -> str:
            sources.append(source)
            return ""

        for messages in self._dialogues_in(row).values():
            with_marks(messages, collect)
        return [source.value for source in sources if source.form == "file"]

    def _dialogues_in(self, row: Row) -> dict[str, list[Any]]:
        found = ((column, messages_with_media(value_at(row.values, column))) for column in self._dialogues)
        return {column: messages for column, messages in found if messages}

    def _read_column(self, column: str, values: dict[str, Any], marked: MarkedRow) -> dict[str, Any]:
        """Returns the values with one column's items as marks."""
        cell = parsed(value_at(values, column))
        # Qwen's datasets may give a video as a list of its frames.
        is_video = meant_for(column) == "video"
        sources = (source._replace(form="video") if is_video else source for source in sources_in(cell))
        if not (marks := list(map(self._marking(column, marked), sources))):
            return values
        # Some datasets have each picture twice, in `image` and in `images`.
        earlier = set(marked.in_columns) if number_of(column) < 0 else set()
        marked.in_columns += [name for name in names_in_cell(marks) if name not in earlier]
        return _with_value(values, column, marks if isinstance(cell, list) else marks[0])

    def _marking(self, column: str, marked: MarkedRow) -> Marking:
        row = marked.row

        def mark(source: Source) -> str:
            if len(marked.names) == MOST_ITEMS:
                raise RowError(row.place, f"a task may have at most {MOST_ITEMS} images and recordings. Split the row.")
            try:
                name = (self._name_of_file if source.form == "file" else self._name_of)(source, row.beside)
            except MediaError as error:
                raise RowError(row.place, f"{_called(source)} in '{column}' {error}{_way_out(source)}") from None
            marked.names.append(name)
            return str(Mark(name))

        return mark

    def _name_of(self, source: Source, beside: Beside | None) -> str:
        media = load(source, beside)
        self._keep(media)
        return media.name


def with_media(task: Task, marked: MarkedRow, omissions: Omissions, has_template: bool) -> Task:
    """Returns a row's task with each item at its marker, or else before the text of the first user message.

    Raises RowError if markers and items do not pair up, unless a template has yet to word the prompt.
    """
    if not marked.names and not marked.kinds:
        return task
    place = marked.row.place
    written = [*(message["content"] for message in task.messages if message["role"] == "assistant"), task.prefill]
    if any(name in marked.names for text in (*written, str(task.answer)) for name in names_in(text)):
        raise RowError(place, "the model's own turn has an image or audio, and it writes only text. Remove that.")
    given = [n for n, message in enumerate(task.messages) if message["role"] != "assistant"]
    texts = [task.messages[n]["content"] for n in given]
    try:
        pairing = _paired(texts, marked, omissions)
    except RowError:
        if not has_template or not marked.names:
            raise
        pairing = Pairing(texts, marked.in_columns, place)
    contents = dict(zip(given, pairing.texts, strict=True))
    first = next((n for n in given if task.messages[n]["role"] == "user"), given[0])
    contents[first] = marks_of(pairing.waiting) + contents[first]
    shown = {name for text in contents.values() for name in names_in(text)}
    messages = [message | {"content": contents.get(n, message["content"])} for n, message in enumerate(task.messages)]
    return replace(task, messages=messages, media=[name for name in dict.fromkeys(marked.names) if name in shown])


def _paired(texts: list[str], marked: MarkedRow, omissions: Omissions) -> Pairing:
    """Fills the markers. What is then still waiting is to be put first."""
    row = marked.row
    pairing = Pairing(texts, marked.in_columns, row.place)
    for kind in sorted(marked.kinds):
        has_markers = pairing.fill(kind, row.values, marked.in_columns)
        # In MMMU, a picture may belong to the options or to the explanation.
        for number, name in numbered_items(row.values, kind).items():
            if name in pairing.waiting and (column := _column_with_marker(row, kind, number)):
                pairing.waiting.remove(name)
                omissions.say(
                    f"markers in {column}",
                    f"The column '{column}' is not in the prompt, so what only its markers point to is not shown, "
                    f"first on {row.place}. To show it, use that column in the prompt or in data.template.",
                )
        if has_markers and any(kind_of(name) == kind for name in pairing.waiting):
            raise RowError(row.place, f"no marker points to one of the row's {NOUNS[kind]}s. Add one, or remove it.")
    return pairing


def _column_with_marker(row: Row, kind: Kind, number: int) -> str | None:
    for column, cell in row.values.items():
        markers = MARKER.findall(str(cell)) if isinstance(cell, str | list) else []
        if any(word == kind and digits and int(digits) == number for word, digits in markers):
            return column
    return None


def _with_value(values: dict[str, Any], column: str, value: Any) -> dict[str, Any]:
    """Returns the values with another in one column. As in `value_at`, a dot reaches into nested values."""
    if column in values or "." not in column:
        return values | {column: value}
    outer, inner = column.split(".", 1)
    return values | {outer: _with_value(nested(values[outer], "{"), inner, value)}


def _called(source: Source) -> str:
    is_named = source.form != "base64" and isinstance(source.value, str) and len(source.value) < LONGEST_PATH
    return f"{source.value!r:.200}" if is_named else "an item"


def _way_out(source: Source) -> str:
    return " To use only the text, set data.columns.media to []." if source.form in ("url", "video") else ""
