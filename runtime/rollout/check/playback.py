"""Plays given text through a source's Agent Loop as if the model had written it.

Only the engine is replaced. So the chat template, the parser, the tools, the environment and the pass mark are the
ones that training uses.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from runtime import trajectory
from runtime.environments.steps import Steps
from runtime.harness.protocol import Message, ToolCall, ToolSchema
from runtime.harness.tools.shell import Bash
from runtime.inference.protocol import Finish, Generation, GenerationRequest
from runtime.rollout.agent_loop import AgentLoop
from runtime.spec.penalties import Binding
from runtime.tasks.task import Task
from runtime.trajectory import Sample

THOUGHT = "Let me work this out."
AFTER_COMMANDS = "Done."
# The text is given, so no limit on tokens may cut it.
NO_LIMIT = 2**30


@dataclass(frozen=True)
class ScriptedTurn:
    """One model turn, as the model would write it after the prompt and any prefill."""

    text: str
    # It met the limit on tokens, so it has no stop token.
    cut_off: bool = False


@dataclass
class _ScriptedEngine:
    """Stands in for the engine, and gives prepared generations in order."""

    generations: Iterator[Generation]

    async def generate(self, request: GenerationRequest) -> Generation:
        return next(self.generations)


@dataclass
class _PromptedEngine:
    """Stands in for the engine, and gives whatever was prepared last. A turn that does not fit comes out empty."""

    prepared: Generation | None = None

    async def generate(self, request: GenerationRequest) -> Generation:
        assert self.prepared is not None, "A turn is prepared before each request."
        fits = len(self.prepared.tokens) <= request.max_new_tokens
        return self.prepared if fits else Generation([], [], 0, Finish.LENGTH)


@dataclass(frozen=True)
class Playback:
    """Writes turns in a model's own format, and plays them on one source's tasks."""

    loop: AgentLoop
    source: str
    # The rules that watch each rollout.
    bindings: tuple[Binding, ...] = ()

    def saying(
        self, task: Task, reply: str, calls: Sequence[ToolCall] = (), is_first: bool = True, thought: str | None = None
    ) -> ScriptedTurn:
        """Writes a turn that gives `reply` after `thought`. With none, a model that thinks is given a short one."""
        chat_format = self.loop.format_for(task)
        prefill = task.prefill if is_first else ""
        if prefill and chat_format.leaves_reasoning_open(prefill):
            # The prefill has begun the thought, so the turn goes on from the thought's end.
            closing = chat_format.write_turn(reply, list(calls), THOUGHT).partition(THOUGHT)[2]
            return ScriptedTurn((thought or "") + closing)
        if thought is None:
            thought = THOUGHT if chat_format.thinks and not prefill else ""
        return ScriptedTurn(chat_format.write_turn(reply, list(calls), thought).removeprefix(prefill))

    def thinking(self, task: Task, thought: str) -> ScriptedTurn:
        """Writes a turn that meets the limit while it is still thinking."""
        chat_format = self.loop.format_for(task)
        if task.prefill and chat_format.leaves_reasoning_open(task.prefill):
            return ScriptedTurn(f" {thought}", cut_off=True)
        return ScriptedTurn(chat_format.unclosed_thought(thought), cut_off=True)

    async def play(self, task: Task, *turns: ScriptedTurn) -> trajectory.Sequence:
        """Runs one rollout in which the model writes these turns. If the last one calls a tool, it has no reply."""
        loop = self.loop
        generations = [self._generation(task, turn) for turn in turns]
        # An outside agent would ask for turns of its own choosing, so the built-in loop stands in for it.
        changes = {"command": None, "context": "keep", "max_turns": len(turns), "max_bad_turns": len(turns)}
        scripted = replace(
            loop,
            engine=_ScriptedEngine(iter(generations)),
            harness=loop.harness.model_copy(update=changes),
            limits=loop.limits.model_copy(update={"max_new_tokens": NO_LIMIT, "max_context": NO_LIMIT}),
            in_flight=set(),
        )
        return await scripted.run(self._sample(task), seed=0)

    async def play_along(
        self, task: Task, write: Callable[[list[Message], list[ToolSchema]], Awaitable[ScriptedTurn]]
    ) -> trajectory.Sequence:
        """Runs one rollout within the run's own limits, in which `write` gives each turn from the dialogue so far.

        Whatever `write` raises is raised here.
        """
        engine = _PromptedEngine()
        failures: list[Exception] = []

        async def prepare(messages: list[Message], tools: list[ToolSchema]) -> None:
            try:
                engine.prepared = self._generation(task, await write(messages, tools))
            except Exception as error:
                # The loop would make an invalid reward of it.
                failures.append(error)
                raise

        harness = self.loop.harness.model_copy(update={"protocol": "direct", "context": "keep"})
        prompted = replace(self.loop, engine=engine, harness=harness, before_turn=prepare, in_flight=set())
        sequence = await prompted.run(self._sample(task), seed=0)
        if failures:
            raise failures[0]
        return sequence

    async def play_commands(
        self, task: Task, commands: list[str], last: ScriptedTurn | None = None
    ) -> trajectory.Sequence:
        """Runs one rollout that calls the shell with each command in turn, and then replies."""
        calls = [ToolCall(Bash.schema.name, {"command": command}) for command in commands]
        return await self._play_calls(task, calls, last or self.saying(task, AFTER_COMMANDS, is_first=not calls))

    async def play_steps(self, task: Task, steps: Steps) -> trajectory.Sequence:
        """Runs one rollout that makes each call in turn, and then gives the reply."""
        return await self._play_calls(task, steps.calls, self.saying(task, steps.reply, is_first=not steps.calls))

    async def _play_calls(self, task: Task, calls: list[ToolCall], last: ScriptedTurn) -> trajectory.Sequence:
        if all(tool.schema.name != Bash.schema.name for tool in self.loop.tools):
            with_shell = replace(self, loop=replace(self.loop, tools=[*self.loop.tools, Bash()]))
            return await with_shell._play_calls(task, calls, last)
        turns = [self.saying(task, "", [call], is_first=not position) for position, call in enumerate(calls)]
        return await self.play(task, *turns, last)

    def _sample(self, task: Task) -> Sample:
        return Sample(
            source=self.source,
            index=0,
            task=task,
            group_size=1,
            temperature=1.0,
            seed=0,
            harness=self.loop.harness.name,
            bindings=self.bindings,
        )

    def _generation(self, task: Task, turn: ScriptedTurn) -> Generation:
        tokens = self.loop.format_for(task).encode_turn(turn.text)
        if turn.cut_off:
            tokens = tokens[:-1]
        return Generation(tokens, [0.0] * len(tokens), 0, Finish.LENGTH if turn.cut_off else Finish.STOP)
