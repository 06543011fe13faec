"""Makes a task's prompt from its row, with the Jinja template of `data.template`."""

import json
import re
from collections.abc import Iterable
from math import isnan
from typing import Any

from jinja2 import StrictUndefined, UndefinedError, meta, nodes

from runtime.errors import suggest
from runtime.spec.template_syntax import check_template_syntax, explaining_syntax_errors
from runtime.tasks.chats import parsed
from runtime.tasks.media.cells import names_in_cell
from runtime.tasks.media.markers import MARKER
from runtime.tasks.media.templating import with_text, without_marks
from runtime.tasks.names import plain
from runtime.tasks.rows import RowError
from runtime.tasks.task import Task
from runtime.tasks.template_limits import MOST_WIDTH, BoundedSandbox, TooMuchWork, check_growth

WHOLE_ROW = "row"


class PromptTemplate:
    """A compiled template. Making one raises InputError if the text is not valid Jinja."""

    def __init__(self, text: str) -> None:
        self._sandbox = _Sandbox()
        self._has_markers = bool(MARKER.search(text))
        check_template_syntax(text)
        with explaining_syntax_errors():
            tree = self._sandbox.parse(text)
            self._variables = meta.find_undeclared_variables(tree) | _keys_of_row(tree)
            for loop in list(tree.find_all(nodes.For)):
                # A loop over a list that a table holds as text would otherwise go through its characters.
                loop.iter = nodes.Filter(loop.iter, "fromjson", [], [], None, None, lineno=loop.lineno)
            self._template = self._sandbox.compile_bounded(tree)

    def columns_used(self, available: Iterable[str]) -> list[str]:
        """Returns those of the columns that the template names."""
        return [name for name in available if name in self._variables or plain(name) in self._variables]

    def apply(self, task: Task, place: str, known_columns: Iterable[str] = (), has_prompt: bool = True) -> Task:
        """Returns the task with the rendered text as its last user message, which keeps its images and audio.

        `known_columns` are those that other rows have. Where this row lacks one, it counts as empty.
        `has_prompt` is false if the task's own message is only a placeholder, which the template must not print.
        """
        last = max(position for position, message in enumerate(task.messages) if message["role"] == "user")
        row = dict.fromkeys(known_columns) | task.columns
        prompt = task.messages[last]["content"]
        if task.media and self._places_media(task):
            prompt = without_marks(prompt, task)
            row |= {} if task.extra else {"prompt": prompt}
        return with_text(task, last, self._render(row, {"prompt": prompt} if has_prompt else {}, place), place)

    def _places_media(self, task: Task) -> bool:
        """Says whether the template decides where a task's items go, by a marker or by printing their column."""
        return self._has_markers or any(names_in_cell(task.columns[name]) for name in self.columns_used(task.columns))

    def _render(self, row: dict[str, Any], defaults: dict[str, str], place: str) -> str:
        """Renders the template for one row. Raises RowError if that fails or gives an empty prompt."""
        cells = {str(name): _cell(str(name), value) for name, value in row.items()}
        variables = defaults | {WHOLE_ROW: cells} | {plain(name): cells[name] for name in cells} | cells
        try:
            text = self._sandbox.render_bounded(self._template, variables)
        except (TooMuchWork, RecursionError, MemoryError):
            raise RowError(place, "the template makes too much text, or takes too long. Check its loops.") from None
        except UndefinedError as error:
            raise RowError(place, _explain_undefined(str(error), list(cells))) from None
        except Exception as error:  # A template's expressions can raise nearly anything.
            raise RowError(place, f"the template fails on this row: {error!s:.200}. Mend one or the other.") from None
        if not text.strip():
            raise RowError(place, "the template makes an empty prompt. Fill in the columns that it uses, or mend it.")
        return text


class _EmptyCell(StrictUndefined):
    """A column with no value in this row. It may be tested with `if`, but it must not print as `None`."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False


class _Sandbox(BoundedSandbox):
    """The Jinja environment of prompt templates, in which a missing value is an error."""

    def __init__(self) -> None:
        super().__init__(undefined=StrictUndefined, finalize=_printable)
        self.filters |= {"tojson": _to_json, "fromjson": parsed, "join": _join}
        self.tests["none"] = lambda value: value is None or isinstance(value, _EmptyCell)

    def getattr(self, obj: Any, attribute: str) -> Any:
        # Jinja would take `order.items` for the method of a dict, and not for the row's own field.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


def _cell(name: str, value: Any) -> Any:
    """Returns a column's value as a template sees it, with `_EmptyCell` for None and NaN."""
    if value is None or (isinstance(value, float) and isnan(value)):
        return _EmptyCell(hint=f"'{name}' is empty")
    return value


def _printable(value: Any) -> Any:
    """Returns a value that a template prints, and refuses None or a whole list of messages."""
    match value:
        case None:
            raise UndefinedError("a value that it prints is empty")
        case [{"role": _, "content": _}, *_]:
            raise TypeError("it prints a list of messages, where it should take one, as in {{ prompt[-1].content }}")
        case [str(), *_] if names_in_cell(value):
            return "".join(value)
    return value


def _to_json(value: Any, indent: int | None = None) -> str:
    """Writes a value as JSON. It replaces Jinja's own filter, which escapes for HTML."""
    indent = indent and min(indent, MOST_WIDTH)
    return json.dumps(value, ensure_ascii=False, indent=indent, default=_json_fallback)


def _json_fallback(value: Any) -> str | None:
    return None if isinstance(value, _EmptyCell) else str(value)


def _join(items: Any, separator: str = "", attribute: str | None = None) -> str:
    """Joins a list's items, even if a table holds the list as text. Jinja's own filter would join its characters."""
    texts = [str(item if attribute is None else item[attribute]) for item in parsed(items)]
    check_growth("join", [separator, texts])
    return separator.join(texts)


def _keys_of_row(tree: nodes.Template) -> set[str]:
    """Returns the columns that a template names as `row.name` or `row["name"]`."""
    keys = set()
    for node in tree.find_all((nodes.Getitem, nodes.Getattr)):
        match node:
            case nodes.Getitem(node=nodes.Name(name="row"), arg=nodes.Const(value=str(key))):
                keys.add(key)
            case nodes.Getattr(node=nodes.Name(name="row"), attr=key):
                keys.add(key)
    return keys


def _explain_undefined(message: str, columns: list[str]) -> str:
    """Rewords Jinja's message about a missing value, and says how to mend it."""
    if missing := re.fullmatch(r"'(\w+)' is undefined", message):
        return f"the template uses '{missing[1]}', and the row has no such column. {suggest(missing[1], columns):.500}"
    return (
        f"the template lacks a value: {message:.200}. "
        "Fill it in, or test for it first, as in {% if hint is defined %}{{ hint }}{% endif %}."
    )
