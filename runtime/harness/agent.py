"""The built-in agent: the loop that asks the model and runs its tool calls."""

from runtime.errors import ArgumentError, ToolError
from runtime.harness.content import shortened, with_few_items
from runtime.harness.history import COMPACT_REQUEST, History
from runtime.harness.protocol import (
    ChatGateway,
    ContextFull,
    Message,
    NextUserTurn,
    Reply,
    Tool,
    ToolCall,
    ToolSchema,
    find_fault,
    with_system_text,
    with_user_text,
)
from runtime.media.errors import MediaError
from runtime.media.item import Content
from runtime.spec.harness import HarnessSpec
from runtime.trajectory import CallFault, Cause, StopReason


class Agent:
    """Asks the model, runs its calls, and repeats until it answers. A bad call gets a short error as its result."""

    def __init__(
        self,
        spec: HarnessSpec,
        tools: list[Tool],
        gateway: ChatGateway,
        max_context: int | None = None,
        cwd: str | None = None,
    ) -> None:
        self._spec = spec
        self._gateway = gateway
        self._max_context = max_context
        self._cwd = cwd
        self._tools: dict[str, Tool] = {}
        self._schemas: list[ToolSchema] = []
        self._only_shown: list[ToolSchema] = []
        self.offer(tools)
        # What has followed the prompt, whatever was cut from the model's view of it.
        self.turns: list[Message] = []
        self.answer = ""

    def offer(self, tools: list[Tool]) -> None:
        """Adds tools that the model may call."""
        self._tools |= {tool.schema.name: tool for tool in tools}
        self._schemas = [tool.schema for tool in self._tools.values()] + self._only_shown

    def show(self, schemas: list[ToolSchema]) -> None:
        """Adds tools that nothing can run. A call to one is the model's answer."""
        self._only_shown = [schema for schema in schemas if schema.name not in self._tools]
        self.offer([])

    async def run(
        self, prompt: list[Message], cause: Cause | None = None, next_user_turn: NextUserTurn | None = None
    ) -> StopReason:
        """Plays a dialogue from `prompt` to its end, and returns why it ended. `cause` says why it was opened.

        An answer ends it, unless `next_user_turn` has something to say to that answer.
        """
        history = History(opening(self._spec, prompt, self._cwd), cause)
        for _ in range(self._spec.max_turns):
            try:
                reply = await self._ask(history)
            except ContextFull:
                return StopReason.CONTEXT_LIMIT
            if self._is_answer(reply):
                self._take_answer(reply)
                said = await next_user_turn(reply.prose) if next_user_turn else None
                if said is None:
                    self.turns.append(reply.message)
                    return StopReason.TOKEN_LIMIT if reply.truncated else StopReason.ANSWERED
                exchange = [reply.message, {"role": "user", "content": await self._text_of(said)}]
            else:
                results = [await self._result_of(reply, call) for call in reply.calls]
                exchange = [reply.message, *({"role": "tool", "content": result} for result in results)]
            self.turns += exchange
            history.add(exchange, reply.prompt_tokens + reply.sampled_tokens)
        return StopReason.TURN_LIMIT

    async def delegate(self, task: str, without: str) -> str:
        """Runs a sub-agent: a new dialogue, with the same tools but one, in the same sandbox."""
        tools = [tool for name, tool in self._tools.items() if name != without]
        helper = Agent(self._spec, tools, self._gateway, self._max_context, self._cwd)
        ending = await helper.run([{"role": "user", "content": task}], "sub-agent")
        return helper.answer or f"The sub-agent gave no answer ({ending})."

    def _is_answer(self, reply: Reply) -> bool:
        """Says whether a turn is meant for the user, and not for a tool.

        With no tool that can run, even a faulty call is the answer, since a second try would hide the fault.
        """
        if not reply.calls or (self._only_shown and not self._tools):
            return True
        return any(call.name == schema.name for call in reply.calls for schema in self._only_shown)

    def _take_answer(self, reply: Reply) -> None:
        for call in reply.calls:
            if found := find_fault(call, self._schemas):
                fault, _ = found
                self._gateway.report_fault(reply, fault)
        self.answer = reply.prose

    async def _ask(self, history: History) -> Reply:
        may_shorten = self._spec.context != "keep"
        if may_shorten and self._max_context and history.fills(self._spec.context_share * self._max_context):
            await self._make_room(history)
        while True:
            try:
                return await self._gateway.chat(history.messages, self._schemas, history.cause)
            except ContextFull:
                # One result can take a dialogue from under the mark to over the limit.
                if not (may_shorten and history.truncate()):
                    raise

    async def _make_room(self, history: History) -> None:
        """Compacts or truncates the history. A compaction that gives no summary falls back on truncation."""
        if self._spec.context == "compact":
            try:
                request = with_user_text(history.messages, COMPACT_REQUEST)
                summary = (await self._gateway.chat(request, self._schemas)).prose
            except ContextFull:
                summary = ""
            if summary:
                history.compact(summary)
                return
        history.truncate()

    async def _result_of(self, reply: Reply, call: ToolCall) -> str:
        # It is cut before its media become marks, so that none of them is lost.
        return await self._text_of(shortened(await self._call(reply, call), self._spec.max_tool_output))

    async def _call(self, reply: Reply, call: ToolCall) -> Content:
        if found := find_fault(call, self._schemas):
            fault, message = found
            self._gateway.report_fault(reply, fault)
            return message
        if call.blocked is not None:
            return call.blocked
        try:
            return await self._tools[call.name].call(call.arguments)
        except ToolError as error:
            if isinstance(error, ArgumentError):
                self._gateway.report_fault(reply, CallFault.MALFORMED)
            return f"Error: {error}"
        except MediaError as error:
            return f"Error: the tool's file {error}"

    async def _text_of(self, content: Content) -> str:
        return await self._gateway.media.text_of(content if isinstance(content, str) else with_few_items(content))


def opening(spec: HarnessSpec, prompt: list[Message], cwd: str | None = None) -> list[Message]:
    """Returns a dialogue's first messages: the harness's system prompt and example, joined with the task's prompt."""
    system = spec.system_prompt and spec.system_prompt.replace("{cwd}", cwd or "/workspace")
    messages = with_system_text(prompt, system, first=True)
    start = 1 if messages[0]["role"] == "system" else 0
    return [*messages[:start], *(turn.model_dump() for turn in spec.example), *messages[start:]]
