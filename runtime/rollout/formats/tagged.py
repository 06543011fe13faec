"""Formats that a model's own chat template describes, with each call behind a tag."""

import json
import re
from contextlib import suppress
from typing import Any

from runtime.harness.protocol import Message, ToolCall, ToolSchema, with_system_text

NOT_JSON = (json.JSONDecodeError, RecursionError, ValueError)


class HermesFormat:
    """`<tool_call>{"name": ..., "arguments": {...}}</tool_call>`, as Qwen's and Hermes' templates describe it."""

    opening = re.compile("<tool_call>")

    def open_dialogue(self, messages: list[Message], tools: list[ToolSchema]) -> list[Message]:
        return messages

    def template_tools(self, tools: list[ToolSchema]) -> list[dict[str, Any]] | None:
        functions = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools]
        return [{"type": "function", "function": function} for function in functions] or None

    def adapt(self, messages: list[Message]) -> list[Message]:
        return messages

    def parse(self, text: str, tools: list[ToolSchema]) -> list[ToolCall]:
        return [call for part in self.opening.split(text)[1:] for call in self._read(part, tools)]

    def prose(self, text: str, calls: list[ToolCall]) -> str:
        return self.opening.split(text, 1)[0]

    def write(self, calls: list[ToolCall]) -> str:
        return "\n".join(f"<tool_call>\n{_dump(_as_json(call))}\n</tool_call>" for call in calls)

    def _read(self, part: str, tools: list[ToolSchema]) -> list[ToolCall]:
        body, closed, _ = part.partition("</tool_call>")
        if not closed:
            return [ToolCall("", problem="the call has no </tool_call>.")]
        try:
            return [_from_json(json.loads(body))]
        except NOT_JSON:
            return [ToolCall("", problem="a call must be one JSON object.")]


class GraniteFormat(HermesFormat):
    """Granite 3's `<|tool_call|>[{"name": ..., "arguments": {...}}]`. The models often write the tag as plain text."""

    opening = re.compile(r"<\|?tool_call\|?>")
    instruction = 'To use tools, write <|tool_call|> and then a JSON list like [{"name": ..., "arguments": {...}}].'

    def open_dialogue(self, messages: list[Message], tools: list[ToolSchema]) -> list[Message]:
        # The template says how to call only in the system message that it writes when there is none.
        has_own = bool(tools) and messages[0]["role"] == "system"
        return with_system_text(messages, self.instruction, first=False) if has_own else messages

    def write(self, calls: list[ToolCall]) -> str:
        return f"<|tool_call|>{_dump([_as_json(call) for call in calls])}"

    def _read(self, part: str, tools: list[ToolSchema]) -> list[ToolCall]:
        with suppress(*NOT_JSON):
            if found := json.JSONDecoder().raw_decode(part.lstrip())[0]:
                return [_from_json(call) for call in (found if isinstance(found, list) else [found])]
        return [ToolCall("", problem="the tag must be followed by a JSON list of calls.")]


class QwenCoderFormat(HermesFormat):
    """Qwen3-Coder's `<function=NAME><parameter=KEY>value</parameter></function>`, inside `<tool_call>`."""

    # The models sometimes leave the outer tag out.
    opening = re.compile(r"<tool_call>(?:\s*<function=)?|<function=")
    parameter = re.compile(r"\s*<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)

    def write(self, calls: list[ToolCall]) -> str:
        lines = []
        for call in calls:
            lines += ["<tool_call>", f"<function={call.name}>"]
            for key, value in call.arguments.items():
                lines += [f"<parameter={key}>", value if isinstance(value, str) else _dump(value), "</parameter>"]
            lines += ["</function>", "</tool_call>"]
        return "\n".join(lines)

    def _read(self, part: str, tools: list[ToolSchema]) -> list[ToolCall]:
        name, _, body = part.partition(">")
        kinds: Any = next((tool.parameters.get("properties", {}) for tool in tools if tool.name == name), {})
        arguments, position = {}, 0
        while found := self.parameter.match(body, position):
            arguments[found[1]], position = _typed(found[2], kinds.get(found[1])), found.end()
        if not body[position:].lstrip().startswith("</function>"):
            return [ToolCall("", problem="write <function=NAME><parameter=KEY>value</parameter></function>.")]
        return [ToolCall(name, arguments)]


def _typed(text: str, schema: Any) -> Any:
    """The format has only text, so the tool's schema says what is meant as a number, a list or the like."""
    options = [schema, *schema.get("anyOf", [])] if isinstance(schema, dict) else []
    kinds = " ".join(str(option.get("type", "")) for option in options if isinstance(option, dict))
    if kinds.strip() and "string" not in kinds:
        with suppress(*NOT_JSON):
            return json.loads({"True": "true", "False": "false"}.get(text.strip(), text))
    return text


def _from_json(value: Any) -> ToolCall:
    match value:
        case {"name": str(name), "arguments": dict(arguments)}:
            return ToolCall(name, arguments)
    return ToolCall("", problem="a call needs a 'name', and an object as its 'arguments'.")


def _as_json(call: ToolCall) -> dict[str, Any]:
    return {"name": call.name, "arguments": call.arguments}


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
