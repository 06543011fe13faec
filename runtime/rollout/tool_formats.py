"""How tools are described to a model, and how its calls are read back. Plugins add formats."""

import ast
import json
import re
import warnings
from contextlib import suppress
from itertools import groupby
from typing import Any, Protocol

from runtime.harness.protocol import Message, ToolCall, ToolSchema, with_system_text


class ToolFormat(Protocol):
    def open_dialogue(self, messages: list[Message], tools: list[ToolSchema]) -> list[Message]:
        """Adds whatever the model must be told about its tools."""

    def template_tools(self, tools: list[ToolSchema]) -> list[dict[str, Any]] | None:
        """The `tools` argument of the chat template."""

    def adapt(self, messages: list[Message]) -> list[Message]:
        """Rewrites tool results into roles that the template knows."""

    def parse(self, text: str, tools: list[ToolSchema]) -> list[ToolCall]: ...


class PlainFormat:
    """`calc(12+30)`: in the brackets is the tool's argument, or several as in Python. Results are user turns."""

    def open_dialogue(self, messages: list[Message], tools: list[ToolSchema]) -> list[Message]:
        # A tool that the prompt already shows is not described again: small models do better with one account.
        shown = " ".join(message["content"] for message in messages if message["role"] in ("system", "assistant"))
        lines = [
            f"Tool: {tool.name}({tool.example}). {tool.description}" for tool in tools if f"{tool.name}(" not in shown
        ]
        return with_system_text(messages, "\n".join(lines), first=False)

    def template_tools(self, tools: list[ToolSchema]) -> None:
        return None

    def adapt(self, messages: list[Message]) -> list[Message]:
        adapted: list[Message] = []
        for is_result, run in groupby(messages, key=lambda message: message["role"] == "tool"):
            if is_result:
                adapted.append({"role": "user", "content": "\n".join(f"Result: {m['content']}" for m in run)})
            else:
                adapted.extend(run)
        return adapted

    def parse(self, text: str, tools: list[ToolSchema]) -> list[ToolCall]:
        schemas = {tool.name: tool for tool in tools}
        calls, position = list[ToolCall](), 0
        for match in re.finditer(r"\b([A-Za-z_]\w*)\(", text):
            if match.start() < position or match[1] not in schemas:
                continue
            end = _closing_bracket(text, match.end())
            if end is None:
                return [*calls, ToolCall(match[1], problem="the call has no closing bracket.")]
            parameters = list(schemas[match[1]].parameters.get("properties", {}))
            calls.append(ToolCall(match[1], _plain_arguments(text[match.end() : end], parameters)))
            position = end
        # Prose is full of things like f(x), so an unknown name counts as a call only when it is the whole turn.
        if not calls and (alone := re.fullmatch(r"([A-Za-z_]\w*)\(.*\)", text.strip())):
            return [ToolCall(alone[1])]
        return calls


class HermesFormat:
    """`<tool_call>{"name": ..., "arguments": {...}}</tool_call>`, as Qwen's and Hermes' templates describe it."""

    def open_dialogue(self, messages: list[Message], tools: list[ToolSchema]) -> list[Message]:
        return messages

    def template_tools(self, tools: list[ToolSchema]) -> list[dict[str, Any]] | None:
        functions = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools]
        return [{"type": "function", "function": function} for function in functions] or None

    def adapt(self, messages: list[Message]) -> list[Message]:
        return messages

    def parse(self, text: str, tools: list[ToolSchema]) -> list[ToolCall]:
        return [self._read(part) for part in text.split("<tool_call>")[1:]]

    @staticmethod
    def _read(part: str) -> ToolCall:
        body, closed, _ = part.partition("</tool_call>")
        if not closed:
            return ToolCall("", problem="the call has no </tool_call>.")
        try:
            call = json.loads(body)
        except (json.JSONDecodeError, RecursionError):
            return ToolCall("", problem="a call must be one JSON object.")
        match call:
            case {"name": str(name), "arguments": dict(arguments)}:
                return ToolCall(name, arguments)
        return ToolCall("", problem="a call needs a 'name', and an object as its 'arguments'.")


def _plain_arguments(text: str, parameters: list[str]) -> dict[str, Any]:
    """Text that is not a list of Python literals is taken as it stands, and split at commas if it must be."""
    # The parser warns of such things as 1if, and a model writes plenty.
    with (
        suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        call = ast.parse(f"f({text})", mode="eval").body
        if isinstance(call, ast.Call) and len(call.args) <= len(parameters):
            values = [ast.literal_eval(argument) for argument in call.args]
            if len(parameters) > 1 or call.keywords or all(isinstance(value, str) for value in values):
                named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
                arguments = dict(zip(parameters, values, strict=False)) | named
                return json.loads(json.dumps(arguments))
    parts = text.split(",", len(parameters) - 1)
    return dict(zip(parameters, parts if len(parameters) == 1 else map(str.strip, parts), strict=False))


def _closing_bracket(text: str, start: int) -> int | None:
    depth = 1
    for index in range(start, len(text)):
        depth += {"(": 1, ")": -1}.get(text[index], 0)
        if depth == 0:
            return index
    return None
