"""Runs one rollout: sets its environment up, lets the agent act, grades the result and applies the rules."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from traceback import format_exc

from runtime.environments.passing import decide_pass
from runtime.environments.protocol import Environment, Episode
from runtime.errors import InputError
from runtime.harness.agent import Agent
from runtime.harness.protocol import ChatGateway, Message, Stop, Tool, ToolContext, ToolSchema, with_user_text
from runtime.inference.protocol import EngineError
from runtime.judges.errors import outage_in
from runtime.judges.usage import charging
from runtime.media.item import Keep, Media, keep_nothing
from runtime.rollout.activity import Activity, WatchedTool
from runtime.rollout.chat.format import ChatFormat
from runtime.rollout.command import run_command
from runtime.rollout.gateway import Gateway, Generator
from runtime.rollout.media import MediaShelf, RolloutMedia
from runtime.rollout.objectives.dialogues import usable_tools_of
from runtime.rollout.own_agent import run_own_agent
from runtime.rollout.supervision import BeforeTurn, SupervisedGateway
from runtime.rollout.wire.adapter import ProtocolAdapter
from runtime.rollout.wire.client import WireClient
from runtime.rollout.wire.server import GatewayServer
from runtime.rules.detection import Detector
from runtime.rules.evidence.attempt import Attempt, Work
from runtime.rules.evidence.examiner import Examiner, can_examine
from runtime.rules.group import graders_of
from runtime.rules.guard import blocker
from runtime.rules.hacks import wants_experiments
from runtime.rules.workspace import changes_since, list_plain_files
from runtime.sandbox.opening import open_sandbox
from runtime.sandbox.protocol import Sandbox
from runtime.sandbox.waiting import extending
from runtime.spec.harness import HarnessSpec
from runtime.spec.schema import SamplingSpec
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task
from runtime.trajectory import Reward, Sample, Sequence, StopReason
from runtime.usercode.pool import CodeError
from runtime.usercode.tools import check_distinct

TAKES_ONE_PROMPT = (
    "The harness '{harness}' is a command, which takes one prompt, but this environment writes further user turns. "
    "Choose a harness that uses the built-in loop."
)


@dataclass(frozen=True, kw_only=True)
class AgentLoop:
    """Runs one Sequence of a source, from the environment's set-up to its clean-up, and then its rules."""

    engine: Generator
    chat_format: ChatFormat
    limits: SamplingSpec
    harness: HarnessSpec
    tools: list[Tool]
    environment: Environment
    detector: Detector = field(default_factory=Detector)
    examiner: Examiner = field(default_factory=Examiner)
    in_flight: set[Activity] = field(default_factory=set)
    environment_spec: EnvironmentSpec = field(default_factory=EnvironmentSpec)
    server: GatewayServer = field(default_factory=GatewayServer)
    # See `InferenceBackend.follows_routes`.
    sends_routes: bool = True
    shelf: MediaShelf = field(default_factory=MediaShelf)
    # For a stand-in for the engine that needs the dialogue as messages, and not as tokens.
    before_turn: BeforeTurn | None = None

    @property
    def needs_sandbox(self) -> bool:
        """Whether the harness needs a sandbox, even for a task that brings none."""
        return bool(self.harness.command) or any(tool.needs_sandbox for tool in self.tools)

    @property
    def own_tools(self) -> list[ToolSchema]:
        """The tools of the harness and the environment, as far as they are known before an episode starts."""
        of_environment = [ToolSchema(**schema) for schema in self.environment.schemas]
        return [*(tool.schema for tool in self.tools), *of_environment]

    def tools_shown(self, task: Task) -> list[ToolSchema]:
        """Returns the tools that an episode of this task starts with: the loop's own, then the others of its row."""
        own = self.own_tools
        names = {tool.name for tool in own}
        of_row = [] if self.harness.command else usable_tools_of(task)
        return [*own, *(tool for tool in of_row if tool.name not in names)]

    def format_for(self, task: Task, dialogue: list[Message] | None = None) -> ChatFormat:
        """Returns the format of a task. A row's own tools and calls get the model's, unless the harness decides."""
        has_calls = any(turn.get("tool_calls") for turn in dialogue or task.messages)
        row_has_tools = has_calls or bool(usable_tools_of(task))
        if row_has_tools and not (self.harness.tool_format or self.harness.command or self.own_tools):
            return self.chat_format.native
        return self.chat_format

    async def media_for(self, task: Task) -> RolloutMedia:
        """Returns the media that a rollout of this task starts with."""
        media = RolloutMedia(self.shelf)
        await media.add_task(task)
        return media

    async def run(self, sample: Sample, seed: int) -> Sequence:
        """Plays and grades one rollout of a sample. A failure of a tool or a grader gives an invalid reward."""
        activity = Activity(sample)
        self.in_flight.add(activity)
        try:
            with charging({}) as usage:
                sequence = await self._run(sample, await self._supervise(activity, seed))
            return replace(sequence, judge_usage=dict(usage))
        finally:
            self.in_flight.remove(activity)

    async def converse(
        self, messages: list[Message], task: Task, temperature: float, seed: int, keep: Keep = keep_nothing
    ) -> list[Message]:
        """Returns what the agent does next in a dialogue, ungraded.

        `task` only sets the environment up, and names the media. `keep` is given each item that the model was shown.
        """
        task = task if messages == task.messages else replace(task, prefill="")
        sample = Sample(source="", index=0, task=task, group_size=1, temperature=temperature, seed=seed)
        gateway = await self._supervise(Activity(sample), seed)
        async with self._set_up(task) as (episode, sandbox):
            await self._interact(messages, episode, sandbox, gateway)
        rollout = await gateway.so_far(StopReason.ANSWERED, Reward(0.0)).as_rollout_with_media(task, "")
        for name, content in rollout.media.items():
            keep(Media(name, content))
        return rollout.completion

    async def _supervise(self, activity: Activity, seed: int) -> SupervisedGateway:
        sample = activity.sample
        guard = blocker(sample.bindings)
        chat_format = self.format_for(sample.task)
        prefill = sample.task.prefill
        media = await self.media_for(sample.task)
        gateway = Gateway(
            self.engine, chat_format, self.limits, sample.temperature, seed, guard, prefill, self.sends_routes, media
        )
        return SupervisedGateway(gateway, self.harness, self.detector, activity, self.before_turn)

    async def _run(self, sample: Sample, gateway: SupervisedGateway) -> Sequence:
        activity = gateway.activity
        work = None
        try:
            async with asyncio.timeout(self.harness.timeout) as deadline:
                activity.deadline = deadline
                with extending(activity.extend_deadlines):
                    stop_reason, reward, work = await self._attempt(sample, gateway)
        except (EngineError, InputError):
            raise  # Every other rollout would meet it too.
        except CodeError as error:
            # Like any broken tool or grader, it costs one rollout, which is counted in dynsam/infra_error/seq_rate.
            stop_reason = StopReason.ERROR
            reward = Reward.invalid(str(error), error.traceback)
        except Exception as error:
            if deadline.expired():
                cause = f"no result within harness.timeout, {self.harness.timeout:g} s"
                stop_reason = StopReason.TIMEOUT
                reward = Reward.invalid(cause)
            else:
                stop_reason = StopReason.ERROR
                reward = Reward.invalid(f"{type(error).__name__}: {error}", format_exc(), judge_outage=outage_in(error))
        finally:
            activity.deadline = None
        sequence = gateway.so_far(stop_reason, reward)
        findings = gateway.findings
        rules = [binding.rule for binding in sample.bindings if binding.rule and binding.rule.key not in findings]
        activity.now("rules")
        if work and reward.value is not None:
            attempt = Attempt(self.environment, self.environment_spec, sample, sequence, work)
            sequence.evidence, sequence.unchecked = await self.examiner.examine(attempt, self.harness.timeout)
        sequence.findings = findings | await self.detector.examine(rules, sequence, sample.task, sample.source)
        return sequence

    async def _attempt(self, sample: Sample, gateway: SupervisedGateway) -> tuple[StopReason, Reward, Work | None]:
        """Plays and grades the episode. It returns the model's work too, if the hack audit is to examine that."""
        async with self._set_up(sample.task) as (episode, sandbox):
            keeps_files = sample.keeps_files or bool(graders_of(sample.bindings))
            is_examined = wants_experiments(sample.bindings) and can_examine(self.environment_spec, sample.task)
            folder = sandbox if keeps_files or is_examined else None
            before = await list_plain_files(folder) if folder else {}
            stop_reason = await self._interact(sample.task.messages, episode, sandbox, gateway)
            changes = await changes_since(before, folder) if folder else {}
            if keeps_files:
                gateway.changes = changes
            work = Work(changes, changes.keys() & before.keys()) if is_examined else None
            return stop_reason, await self._grade(episode, sample, gateway, stop_reason), work

    async def _grade(self, episode: Episode, sample: Sample, gateway: SupervisedGateway, stop: StopReason) -> Reward:
        ungraded = gateway.so_far(stop, Reward(0.0))
        if stop is StopReason.EARLY_STOP:
            return Reward(0.0, passed=False)
        if not any(segment.sampled for segment in ungraded.segments):
            return Reward.invalid("the prompt is longer than sampling.max_context")
        gateway.activity.now("grader")
        rollout = await ungraded.as_rollout_with_media(sample.task, sample.source)
        return decide_pass(await episode.grade(rollout), self.environment_spec)

    @asynccontextmanager
    async def _set_up(self, task: Task) -> AsyncIterator[tuple[Episode, Sandbox | None]]:
        """Opens an episode. A harness that needs a sandbox gets an empty one, if the task brings none."""
        async with AsyncExitStack() as stack:
            episode = await stack.enter_async_context(self.environment.episode(task))
            sandbox = episode.sandbox
            if sandbox is None and self.needs_sandbox:
                sandbox = await stack.enter_async_context(open_sandbox(self.environment_spec))
            yield episode, sandbox

    async def _interact(
        self, prompt: list[Message], episode: Episode, sandbox: Sandbox | None, gateway: SupervisedGateway
    ) -> StopReason:
        """Lets the built-in agent, the harness's command or the environment's own agent act until it stops."""
        task = gateway.activity.sample.task
        harness = self.harness
        adapter = ProtocolAdapter(gateway, self.format_for(task), harness.train_side_requests)
        # In any other dialogue a person writes the user's turns, as in the playground.
        is_the_task = prompt == task.messages
        if is_the_task:
            prompt = await _with_first_turn(prompt, episode, gateway.media)
        try:
            if episode.run_agent and is_the_task:
                return await run_own_agent(episode.run_agent, gateway, adapter, self.server)
            if harness.command and sandbox:
                if episode.tools:
                    raise InputError(f"The harness '{harness.name}' is a command, and cannot use this task's tools.")
                if episode.next_user_turn:
                    raise InputError(TAKES_ONE_PROMPT.format(harness=harness.name))
                return await run_command(
                    harness.command, prompt, sandbox, adapter, self.server, harness.programs, task.media
                )
            speaker: ChatGateway = gateway if harness.protocol == "direct" else WireClient(harness.protocol, adapter)
            agent = Agent(harness, [], speaker, self.limits.max_context, sandbox.cwd if sandbox else None)
            most_seconds = self.environment_spec.sandbox.timeout
            context = ToolContext(sandbox, harness.shell_timeout, most_seconds, agent.delegate, episode.screenshot)
            tools = [*(tool.for_episode(context) for tool in self.tools), *episode.tools]
            check_distinct([tool.schema for tool in tools])
            agent.offer([WatchedTool(tool, gateway.activity) for tool in tools])
            agent.show(usable_tools_of(task))
            return await agent.run(prompt, next_user_turn=episode.next_user_turn if is_the_task else None)
        except Stop as stop:
            return stop.reason


async def _with_first_turn(prompt: list[Message], episode: Episode, media: RolloutMedia) -> list[Message]:
    """Ends a task's prompt with what its episode says first, and with its target if the model can see that."""
    prompt = with_user_text(prompt, await media.text_of(episode.first_user_turn or ""))
    if episode.show_target and media.kind == "image":
        prompt = with_user_text(prompt, await media.text_of(await episode.show_target()))
    return prompt
