"""Offers the tools of MCP servers. One connection to each server carries all of its calls."""

import asyncio
import json
import re
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client import Transport
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import INVALID_PARAMS

from runtime.errors import ArgumentError, InputError
from runtime.media.item import Content
from runtime.usercode.containment import PASSED_PREFIX, kept, output_of_code, variables_for_code
from runtime.usercode.mcp_results import content_of_result
from runtime.usercode.pool import CodeError

START_SECONDS = 120
A_YEAR = 365 * 24 * 3600
# ${NAME}, ${NAME:-default} or $NAME. Two dollar signs stay as they are.
VARIABLE = re.compile(r"\$\$|\$\{(?P<braced>\w+)(?::-(?P<default>[^}]*))?\}|\$(?P<bare>\w+)")
HTTP_TYPES = ("http", "streamable-http", "streamable_http", "streamableHttp")
# A transport serves one connection, so a function makes it.
Target = Callable[[], Transport]


class McpServer:
    """A connection to one MCP server. It is opened when first needed, and again after it fails."""

    def __init__(self, name: str, target: Target, timeout: float) -> None:
        self._name, self._target, self._timeout = name, target, timeout
        self._connection: tuple[asyncio.Future[Client], asyncio.Event] | None = None
        self._holders: set[asyncio.Task[None]] = set()

    async def schemas(self) -> list[dict[str, Any]]:
        """Returns the name, description and parameters of each of the server's tools."""
        client, tools, cursor = await self._client(), list[Any](), None
        while True:
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                return [
                    {"name": t.name, "description": t.description or "", "parameters": t.input_schema} for t in tools
                ]

    async def call(self, tool: str, arguments: dict[str, Any]) -> Content:
        """Calls a tool, and returns its result. Raises CodeError if the server fails or takes too long."""
        client, connection = await self._client(), self._connection
        try:
            async with asyncio.timeout(self._timeout):
                result = await client.call_tool(tool, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code == INVALID_PARAMS:
                raise ArgumentError(str(error)) from None
            # It may be hung or dead, so the next call starts it anew.
            if connection is self._connection:
                self._disconnect()
            why = f"no result within {self._timeout:g} s" if isinstance(error, TimeoutError) else str(error)
            raise CodeError(f"{self._name}, {tool}: {why}") from None
        return await content_of_result(result.model_dump(mode="json"))

    async def close(self) -> None:
        """Disconnects from the server, even if it is still starting, and waits until that is done."""
        if self._connection and self._connection[0].cancel():  # It is still starting, and may never finish.
            for holder in self._holders:
                holder.cancel()
        self._disconnect()
        await asyncio.gather(*self._holders, return_exceptions=True)

    async def _client(self) -> Client:
        if self._connection is None:
            self._connection = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._holders.add(holder := asyncio.create_task(self._hold(*self._connection)))
            holder.add_done_callback(self._holders.discard)
        return await asyncio.shield(self._connection[0])

    def _disconnect(self) -> None:
        if self._connection:
            self._connection[1].set()
            self._connection = None

    async def _hold(self, ready: asyncio.Future[Client], done: asyncio.Event) -> None:
        """Keeps a connection open until `done` is set. The SDK's client must be entered and left in one task."""
        try:
            async with asyncio.timeout(START_SECONDS) as starting, Client(self._target()) as client:
                starting.reschedule(None)
                ready.set_result(client)
                await done.wait()
        except Exception as error:
            # Once it has started, its callers meet the failure themselves, and count it.
            if not ready.done():
                while isinstance(error, ExceptionGroup):
                    error = error.exceptions[0]
                ready.set_exception(CodeError(f"{self._name} did not start: {error!r:.200}. Its output is in the log."))
                self._connection = None


def servers_in(folder: Path, file: str, timeout: float) -> list[McpServer]:
    """Returns the servers in a file: a Python script that serves over stdio, or JSON in the usual `mcpServers` form."""
    if file.endswith(".py"):
        return [McpServer(file, _program([sys.executable, file], {}, folder), timeout)]
    try:
        entries = json.loads((folder / file).read_bytes())["mcpServers"]
        enabled = {name: entry for name, entry in entries.items() if not entry.get("disabled")}
        return [McpServer(name, _target(entry, folder), timeout) for name, entry in enabled.items()]
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file} needs 'mcpServers', each with a 'command' or a 'url' ({error!r:.100}).") from None


def _target(entry: dict[str, Any], folder: Path) -> Target:
    kind = entry.get("type") or entry.get("transport") or ("http" if "url" in entry else "stdio")
    if kind == "stdio":
        environment = {name: _filled_in(value, bare_too=True) for name, value in entry.get("env", {}).items()}
        command = [_filled_in(word) for word in (entry["command"], *entry.get("args", []))]
        return _program(command, environment, folder / entry.get("cwd", ""))
    if kind not in ("sse", *HTTP_TYPES):
        raise InputError(f"there is no MCP transport of the type {kind!r:.40}. Use 'stdio', 'http' or 'sse'.")
    url = _filled_in(entry["url"], is_required=True)
    headers = {name: _filled_in(value, is_required=True) for name, value in entry.get("headers", {}).items()}
    if kind == "sse":
        # The stream is silent for as long as no rollout calls a tool.
        return partial(sse_client, url, headers, sse_read_timeout=A_YEAR)
    return partial(_over_http, url, headers)


def _filled_in(text: str, *, bare_too: bool = False, is_required: bool = False) -> str:
    """Fills in variables, so that a key can stay out of the file, and so out of the snapshot.

    One that is not set stays as it is written, for a shell to read, unless it `is_required`.
    """
    known = variables_for_code()

    def value_of(match: re.Match[str]) -> str:
        name = match["braced"] or (match["bare"] if bare_too else None)
        if name is None:
            return match[0]
        if match["default"] is not None:
            return known.get(name) or match["default"]
        if name not in known and is_required:
            raise InputError(f"it needs the variable {name}. Set that, or {PASSED_PREFIX}{name}.")
        return known.get(name, match[0])

    return VARIABLE.sub(value_of, text)


@asynccontextmanager
async def _over_http(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    # A call has a time limit of its own.
    async with (
        httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(START_SECONDS, read=None)) as http,
        streamable_http_client(url, http_client=http) as streams,
    ):
        yield streams


def _program(command: list[str], environment: dict[str, str], folder: Path) -> Target:
    program, *arguments = kept(command)
    parameters = StdioServerParameters(command=program, args=arguments, env=environment, cwd=folder)
    return partial(stdio_client, parameters, errlog=output_of_code().file)
