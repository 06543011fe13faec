"""Brings the dialogues that datasets hold to one form: messages with a `role`, and text as `content`."""

import ast
import json
import re
from contextlib import suppress
from math import isnan
from typing import Any

from runtime.spec.yaml_text import is_too_deep
from runtime.tasks.rows import MIB, RowError

ROLES = ("system", "user", "assistant", "tool")
OTHER_NAMES = {
    **dict.fromkeys(("gpt", "chatgpt", "model", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "ipython"), "tool"),
    **{"human": "user", "developer": "system"},
}
DIALOGUE_START = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from)["']\s*:""")
TEXT_PARTS = ("text", "input_text", "output_text")
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
# The field of a model turn that is 0 if SFT is not to learn from it.
WEIGHT = "weight"
MEDIA_KEYS = ("image", "images", "audio", "audios", "video", "videos")
# In OpenAI's two APIs, Anthropic's, and the chat templates of transformers.
MEDIA_PARTS = (
    *("image", "image_url", "input_image", "audio", "audio_url", "input_audio"),
    *("video", "video_url", "input_video"),
)
ONLY_TEXT = "but data.columns.media is [], which allows only text. Remove one or the other."
# An opening tag, bracket, code fence or thought, or a colon.
OPEN_END = re.compile(r"(?:<\w+>|[:=({\[]|^```\w*)\s*$|^\s*<think>(?!.*</think>)", re.DOTALL)
LONGEST_UNFINISHED = 200
STRING_LITERAL = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")


def is_blank(value: Any) -> bool:
    """Says whether a value is None, NaN, or text with nothing but white space."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and isnan(value))


def nested(value: Any, opening: str = "[") -> Any:
    """Parses the list that a cell holds as text, or the object if `opening` is "{". Other values come back as they are.

    The text may be JSON, or the Python form that pandas writes.
    """
    if not isinstance(value, str) or not value[:64].lstrip().startswith(opening):
        return value
    with suppress(ValueError, RecursionError):
        return value if is_too_deep(found := json.loads(value)) else found
    if len(value) < MIB and value.lstrip("[ ").startswith("{'"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # An array from Parquet is printed with no commas. No line break stands inside a string here.
            found = json.loads(json.dumps(ast.literal_eval(re.sub(r"\}\r?\n\s*\{", "}, {", value.strip()))))
            return value if is_too_deep(found) else found
    return value


def as_texts(value: Any) -> list[str]:
    """Returns the texts in a cell that holds a list of them, that list as JSON or as Python prints it, or just one."""
    value = nested(value)
    if isinstance(value, str) and value.lstrip().startswith(("['", '["')):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # An array from Parquet is printed with no commas, and Python would join its strings into one.
            literals = STRING_LITERAL.findall(value) if not STRING_LITERAL.sub("", value).strip("[], \r\n") else []
            value = [ast.literal_eval(literal) for literal in literals] or value
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item) for item in items if not is_blank(item)]


def parsed(cell: Any) -> Any:
    """Returns the list or the object that a table holds as text, and any other cell as it is."""
    value = nested(nested(cell), "{")
    is_printed_list = isinstance(value, str) and value.startswith(("['", '["'))
    return texts if is_printed_list and (texts := as_texts(value)) != [value] else value


def as_dialogue(value: Any, place: str, shows_media: bool = False) -> list[dict[str, Any]] | None:
    """Returns a value as a list of messages, or None if it is no dialogue. Raises RowError if it is a broken one.

    With `shows_media`, an image or audio part becomes its mark, which `with_marks` has put there, or else a marker.
    """
    match nested(value):
        case [{"role": _} | {"from": _, "value": _}, *_] as messages:
            return [_message(message, place, shows_media) for message in messages]
        case str(text) if DIALOGUE_START.match(text) and re.search("""["'](role|from)["']""", text):
            raise RowError(place, f"this looks like a list of messages, but is not valid JSON: {text!r:.80}.")
    return None


def has_more_than_text(message: dict[str, Any]) -> bool:
    """Says whether a message has tool calls or reasoning beside its content."""
    return any(message.get(key) for key in ("tool_calls", *REASONING_KEYS))


def looks_unfinished(content: str) -> bool:
    """Says whether an assistant's message is plainly only the start of a turn."""
    return len(content) <= LONGEST_UNFINISHED and bool(OPEN_END.search(content))


def _message(given: Any, place: str, shows_media: bool) -> dict[str, Any]:
    """Converts a message in OpenAI's or ShareGPT's form to the common one, or raises RowError."""
    # A file that was exported from Parquet has null for each field that only other messages have.
    message = {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else {}
    if "role" not in message and "from" in message:  # ShareGPT.
        message |= {"role": message.pop("from"), "content": message.pop("value", None)}
    if media := next((key for key in MEDIA_KEYS if message.get(key)), None):
        raise RowError(place, f"a message has '{media}', {ONLY_TEXT}")
    role, content = str(message.get("role")).strip().lower(), message.get("content")
    if role == "function_call" and isinstance(call := nested(content, "{"), dict):
        message, content = {"tool_calls": [{"type": "function", "function": call}]}, ""
    if "tool_calls" not in message and isinstance(message.get("function_call"), dict):  # OpenAI's older form.
        message["tool_calls"] = [{"type": "function", "function": message.pop("function_call")}]
    role = OTHER_NAMES.get(role, role)
    if isinstance(content, list):
        content = "".join(_text_of(part, place, shows_media) for part in content)
    elif content is None and role == "assistant" and has_more_than_text(message):
        content = ""
    if role not in ROLES or not isinstance(content, str):
        raise RowError(
            place, f"a message needs text as 'content' and a 'role' of {', '.join(ROLES)}; got {given!r:.80}."
        )
    return message | {"role": role, "content": content}


def _text_of(part: Any, place: str, shows_media: bool) -> str:
    """Returns the text of one part of a message's content. Raises RowError if the model cannot be given the part."""
    match part:
        case str(text):
            return text
        case {"type": kind, "text": str(text)} if kind in TEXT_PARTS:
            return text
        case {"type": kind} if kind in MEDIA_PARTS:
            if not shows_media:
                raise RowError(place, f"a message has the part {part!r:.80}, {ONLY_TEXT}")
            word = "audio" if "audio" in kind else "image"
            mark = part.get(word)
            return mark if isinstance(mark, str) and mark.strip() else f"<{word}>"
    raise RowError(place, f"a message may have text, images and audio, and this has the part {part!r:.80}.")
