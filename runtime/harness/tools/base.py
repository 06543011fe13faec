"""The base of the built-in tools, and the adapter for tools that subclass nothing."""

from inspect import cleandoc
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError

from runtime.errors import ArgumentError, ToolError
from runtime.harness.protocol import Tool, ToolContext, ToolSchema
from runtime.media.item import Content
from runtime.spec.base import describe


class Arguments(BaseModel):
    """A tool's arguments. The docstring under each field is what the model is told of it."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True)


class ContextTool(Tool):
    """A tool that works in an episode's context. A subclass's docstring describes it to the model.

    A host makes one instance for its schema, and each episode gets its own.
    """

    name: ClassVar[str]
    arguments: ClassVar[type[Arguments]]
    needs_sandbox = True
    schema: ToolSchema
    context: ToolContext

    def __init_subclass__(cls) -> None:
        parameters = cls.arguments.model_json_schema()
        # Titles would only repeat the names, in every prompt.
        for part in (parameters, *parameters["properties"].values()):
            part.pop("title", None)
        parameters.pop("description", None)
        cls.schema = ToolSchema.of(cls.name, " ".join(cleandoc(cls.__doc__ or "").split()), parameters)

    def for_episode(self, context: ToolContext) -> Tool:
        tool = type(self)()
        tool.context = context
        return tool

    async def call(self, arguments: dict[str, Any]) -> Content:
        try:
            checked = self.arguments.model_validate(arguments)
        except ValidationError as error:
            raise ArgumentError(describe(error)) from None
        if any(isinstance(value, str) and "\0" in value for value in arguments.values()):
            raise ArgumentError("an argument cannot hold a NUL character.")
        try:
            result = await self.run(checked)
        except OSError as error:
            raise ToolError(f"{error.strerror or error}.") from None
        return result.encode(errors="replace").decode() if isinstance(result, str) else result

    async def run(self, arguments: Any) -> Content:
        """Runs a call whose arguments have been checked, and returns the result."""
        raise NotImplementedError


class _PlainTool(Tool):
    """Gives the default hooks to an object that has only `schema` and `call`."""

    def __init__(self, tool: Any) -> None:
        self.schema = tool.schema
        self._tool = tool

    async def call(self, arguments: dict[str, Any]) -> Content:
        return await self._tool.call(arguments)


def adapt_tool(tool: Any) -> Tool:
    """Returns a loaded tool with every member of Tool, whether or not it subclasses that."""
    return tool if Tool in type(tool).__mro__ else _PlainTool(tool)
