"""Implements `shapes.Wire` for Anthropic's Messages."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from runtime.harness.protocol import ToolSchema
from runtime.media.marks import join_parts
from runtime.rollout.wire.shapes import (
    Answer,
    Events,
    Json,
    Request,
    WireTurn,
    call_of,
    role_of,
    text_of,
    with_reply_format,
)
from runtime.rollout.wire.tools import describe_found, has_hosted_search, is_hosted, schema_of

REASONING = ("thinking", "redacted_thinking")


def read_request(body: Json) -> Request:
    tools = _Tools(body.get("tools") or [])
    turns = [turn for message in body["messages"] for turn in _read_message(message, tools)]
    if system := text_of(body.get("system")):
        turns.insert(0, WireTurn("system", system))
    reply_format = (body.get("output_config") or {}).get("format") or body.get("output_format")
    turns = with_reply_format(turns, reply_format)
    return Request(turns, tools.callable, body.get("max_tokens"), stop=body.get("stop_sequences") or [])


def write_answer(body: Json, answer: Answer) -> Json:
    reply = answer.reply
    thinking = [{"type": "thinking", "thinking": reply.reasoning, "signature": answer.id}] if reply.reasoning else []
    stop_reason = _stop_reason(answer)
    return {
        "id": answer.id,
        "type": "message",
        "role": "assistant",
        "model": body.get("model", "policy"),
        "content": [*thinking, *_write_blocks(answer.turn)],
        "stop_reason": stop_reason,
        "stop_sequence": reply.stop_word if stop_reason == "stop_sequence" else None,
        "usage": {"input_tokens": reply.prompt_tokens, "output_tokens": reply.sampled_tokens},
    }


def stream(body: Json, whole: Json) -> Events:
    return ((name, {"type": name, **data}) for name, data in _events(whole))


def write_request(turns: list[WireTurn], tools: list[ToolSchema]) -> Json:
    return {
        "system": "\n\n".join(turn.text for turn in turns if turn.role == "system"),
        "messages": [
            {"role": "assistant" if turn.role == "assistant" else "user", "content": _write_blocks(turn)}
            for turn in turns
            if turn.role != "system"
        ],
        "tools": [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in tools],
    }


def read_answer(whole: Json) -> WireTurn:
    return _read_message(whole, _Tools([]))[0]


class _Tools:
    """A request's tools. One with `defer_loading` can be called only after the dialogue has referred to it."""

    def __init__(self, offered: list[Json]) -> None:
        own = [tool for tool in offered if not is_hosted(tool)]
        self._schemas = {tool["name"]: schema_of(tool, "input_schema") for tool in own}
        self._deferred = {tool["name"] for tool in own if tool.get("defer_loading") and not has_hosted_search(offered)}
        self._found: set[str] = set()

    @property
    def callable(self) -> list[ToolSchema]:
        """The tools that the model may call, after the content that has been read."""
        return [
            replace(schema, is_deferred=name in self._deferred)
            for name, schema in self._schemas.items()
            if name in self._found or name not in self._deferred
        ]

    def text_of(self, content: Any) -> str:
        """Returns the text of some content, with a tool's definition in place of each reference to it."""
        match content:
            case list():
                return join_parts(map(self.text_of, content))
            case {"type": "tool_reference", "tool_name": str(name)}:
                self._found.add(name)
                return describe_found(self._schemas[name]) if name in self._schemas else f"{name} is not available."
        return text_of(content)


def _stop_reason(answer: Answer) -> str:
    if answer.calls:
        return "tool_use"
    if answer.reply.stop_word:
        return "stop_sequence"
    return "max_tokens" if answer.reply.truncated else "end_turn"


def _events(whole: Json) -> Iterator[tuple[str, Json]]:
    usage = whole["usage"] | {"output_tokens": 0}
    begun: Json = whole | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
    yield "message_start", {"message": begun}
    for index, block in enumerate(whole["content"]):
        kind = block["type"]
        if kind == "tool_use":
            empty: Json = {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            empty = {kind: ""}
            delta = {"type": f"{kind}_delta", kind: block[kind]}
        yield "content_block_start", {"index": index, "content_block": block | empty}
        yield "content_block_delta", {"index": index, "delta": delta}
        yield "content_block_stop", {"index": index}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": whole["stop_sequence"]}
    yield "message_delta", {"delta": ending, "usage": whole["usage"]}
    yield "message_stop", {}


def _read_message(message: Json, tools: _Tools) -> list[WireTurn]:
    """Reads one message as one or more turns.

    The results of calls come in a user's message, before its own words.
    """
    role = role_of(message)
    content = message["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    words = [block for block in blocks if block["type"] not in (*REASONING, "tool_use", "tool_result")]
    if role == "assistant":
        uses = [block for block in blocks if block["type"] == "tool_use"]
        calls = [call_of(use["name"], use["input"]) for use in uses]
        return [WireTurn(role, text_of(words).strip(), calls, [str(use["id"]) for use in uses])]
    results = [block for block in blocks if block["type"] == "tool_result"]
    turns = [
        WireTurn("tool", tools.text_of(result.get("content")), ids=[str(result["tool_use_id"])]) for result in results
    ]
    return [*turns, WireTurn(role, tools.text_of(words))] if words or not turns else turns


def _write_blocks(turn: WireTurn) -> list[Json]:
    if turn.role == "tool":
        return [{"type": "tool_result", "tool_use_id": turn.ids[0], "content": turn.text}]
    uses = [
        {"type": "tool_use", "id": call_id, "name": call.name, "input": call.arguments}
        for call_id, call in zip(turn.ids, turn.calls, strict=True)
    ]
    return [{"type": "text", "text": turn.text}, *uses] if turn.text or not uses else uses
