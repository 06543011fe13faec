"""Turns the result of an MCP tool into what the model is shown."""

import json
from typing import Any

from runtime.errors import ToolError
from runtime.harness.content import Encoded, Part, checked
from runtime.media.item import Content


async def content_of_result(result: dict[str, Any]) -> Content:
    """Returns a result's texts, images and audio. Its structured content is added unless some text stands for it.

    It raises ToolError if the result is an error.
    """
    blocks = result.get("content") or []
    parts = [_part_of_block(block) for block in blocks]
    structured = result.get("structured_content")
    # MCP asks a server to repeat its structured content as text, so both would say the same twice.
    if structured is not None and not any(block.get("text") for block in blocks):
        parts.append(json.dumps(structured, ensure_ascii=False))
    content = await checked([part for part in parts if part])
    if not result.get("is_error"):
        return content
    if isinstance(content, str):
        raise ToolError(content)
    # A ToolError has only text, and a browser's error often comes with a screenshot.
    return ["Error:", *content]


def _part_of_block(block: dict[str, Any]) -> Part:
    match block:
        case {"type": "text", "text": str(text)} | {"resource": {"text": str(text)}}:
            return text
        case {"type": "image" | "audio", "data": str(data)}:
            return Encoded(data)
        case {"resource": {"blob": str(data)} as resource} if _is_media(resource):
            return Encoded(data)
        case {"resource": {"uri": uri}} | {"uri": uri}:
            return f"[resource {uri}]"
    return f"[{block.get('type')}]"


def _is_media(resource: dict[str, Any]) -> bool:
    # The first is the SDK's name for the field, and the second is the protocol's.
    content_type = resource.get("mime_type") or resource.get("mimeType")
    return str(content_type).startswith(("image/", "audio/"))
