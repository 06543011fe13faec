"""The tools that a harness names: built in or installed, the user's functions, and those of MCP servers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runtime import plugins
from runtime.errors import InputError
from runtime.harness.content import checked
from runtime.harness.protocol import Tool, ToolSchema
from runtime.media.item import Content
from runtime.spec.references import Reference, is_reference
from runtime.spec.schema import CodeSpec
from runtime.usercode.pool import CodeError, CodePool, as_refusal

if TYPE_CHECKING:
    from runtime.usercode.mcp_servers import McpServer


@dataclass
class RemoteTool(Tool):
    """A tool that runs in another process: a worker of the pool, or an MCP server."""

    schema: ToolSchema
    send: Callable[[dict[str, Any]], Awaitable[Content]]

    @classmethod
    def of(cls, schema: dict[str, Any], send: Callable[[dict[str, Any]], Awaitable[Content]]) -> "RemoteTool":
        """Makes the tool from a plain schema, and a function that sends it a call's arguments."""
        return cls(ToolSchema.of(**schema), send)

    async def call(self, arguments: dict[str, Any]) -> Content:
        return await self.send(arguments)


class Toolbox:
    """Loads tools by name, and owns the MCP servers that some of them need."""

    def __init__(self, spec: CodeSpec, pool: CodePool) -> None:
        self._spec = spec
        self._pool = pool
        self._servers: dict[str, list[McpServer]] = {}

    async def tools(self, names: list[str]) -> list[Tool]:
        """Returns the tools of these names. The name of an MCP server stands for all of its tools."""
        tools: list[Tool] = []
        for name in names:
            try:
                tools += await self._load(name)
            except CodeError as error:
                raise as_refusal("A tool cannot be used", error) from None
        return tools

    async def close(self) -> None:
        """Disconnects from the MCP servers."""
        for servers in self._servers.values():
            for server in servers:
                await server.close()

    async def _call_function(self, reference: str, arguments: dict[str, Any]) -> Content:
        return await checked(await self._pool.call("call_tool", reference, arguments))

    async def _load(self, name: str) -> list[Tool]:
        if not is_reference(name):
            return [plugins.TOOLS.load(name)()]
        reference = Reference.parse(name)
        if reference.name:
            schema = await self._pool.call("describe_tool", name)
            return [RemoteTool.of(schema, partial(self._call_function, name))]
        from runtime.usercode.mcp_servers import servers_in  # The SDK takes seconds to import.

        if name not in self._servers:
            self._servers[name] = servers_in(Path(self._spec.folder or "."), reference.place, self._spec.timeout)
        return [
            RemoteTool.of(schema, partial(server.call, schema["name"]))
            for server in self._servers[name]
            for schema in await server.schemas()
        ]


def check_distinct(tools: list[ToolSchema]) -> None:
    """Raises InputError if two tools have the same name."""
    names = [tool.name for tool in tools]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"Two of a source's tools are named '{name}'. Rename one.")
