from runtime.errors import ArgumentError, ToolError
from runtime.harness.protocol import (
    ChatGateway,
    ContextFull,
    Message,
    Reply,
    Tool,
    ToolCall,
    with_system_text,
)
from runtime.spec.sources import HarnessSpec
from runtime.trajectory import CallFault, StopReason


class Agent:
    """Asks the model, runs its calls, and repeats until it answers. A bad call gets a short error as its result."""

    def __init__(self, spec: HarnessSpec, tools: list[Tool], gateway: ChatGateway) -> None:
        self._spec = spec
        self._tools = {tool.schema.name: tool for tool in tools}
        self._gateway = gateway
        # What has followed the prompt.
        self.turns: list[Message] = []

    async def run(self, prompt: list[Message]) -> StopReason:
        opening = self._opening(prompt)
        schemas = [tool.schema for tool in self._tools.values()]
        for _ in range(self._spec.max_turns):
            try:
                reply = await self._gateway.chat([*opening, *self.turns], schemas)
            except ContextFull:
                return StopReason.CONTEXT_LIMIT
            self.turns.append(reply.message)
            if not reply.calls:
                return StopReason.TOKEN_LIMIT if reply.truncated else StopReason.ANSWERED
            results = [self._shorten(await self._call(reply, call)) for call in reply.calls]
            self.turns += [{"role": "tool", "content": result} for result in results]
        return StopReason.TURN_LIMIT

    def _opening(self, prompt: list[Message]) -> list[Message]:
        messages = with_system_text(prompt, self._spec.system_prompt, first=True)
        start = 1 if messages[0]["role"] == "system" else 0
        return [*messages[:start], *(turn.model_dump() for turn in self._spec.example), *messages[start:]]

    async def _call(self, reply: Reply, call: ToolCall) -> str:
        if call.problem:
            self._gateway.report_fault(reply, CallFault.MALFORMED)
            return f"Error: {call.problem}"
        if call.name not in self._tools:
            self._gateway.report_fault(reply, CallFault.UNKNOWN_TOOL)
            return f"Error: there is no tool named {call.name}. Use one of: {', '.join(self._tools)}."
        try:
            return await self._tools[call.name].call(call.arguments)
        except ToolError as error:
            if isinstance(error, ArgumentError):
                self._gateway.report_fault(reply, CallFault.MALFORMED)
            return f"Error: {error}"

    def _shorten(self, result: str) -> str:
        half = self._spec.max_tool_output // 2
        if len(result) <= self._spec.max_tool_output:
            return result
        return f"{result[:half]}\n[{len(result) - 2 * half} characters cut]\n{result[-half:]}"
