"""Builds a host's Agent Loops from the spec."""

from pathlib import Path
from typing import Any

from runtime.environments.loading import load_environment
from runtime.environments.protocol import Environment
from runtime.errors import InputError
from runtime.harness.tools.base import adapt_tool
from runtime.models.chat_template import ChatTemplate
from runtime.models.tokenizer import load_tokenizer, stop_tokens
from runtime.rollout.activity import Activity
from runtime.rollout.agent_loop import TAKES_ONE_PROMPT, AgentLoop
from runtime.rollout.chat.format import ChatFormat
from runtime.rollout.chat.template_calls import PROBE_TOOL
from runtime.rollout.gateway import Generator
from runtime.rollout.media import MediaShelf
from runtime.rollout.programs import mounts_of
from runtime.rollout.wire.server import GatewayServer
from runtime.rules.detection import Detector
from runtime.rules.evidence.examiner import Examiner
from runtime.sandbox.opening import check_sandbox, release_sandboxes
from runtime.spec import RunSpec
from runtime.spec.harness import HarnessSpec
from runtime.spec.sources import EnvironmentSpec, SourceSpec
from runtime.usercode.pool import CodePool
from runtime.usercode.tools import Toolbox, check_distinct


class Loops:
    """Holds an Agent Loop for each source and harness. They share a tokenizer, a code pool and an endpoint."""

    def __init__(
        self,
        spec: RunSpec,
        model_folder: Path,
        engine: Generator,
        tokenizer: Any = None,
        shelf: MediaShelf | None = None,
    ) -> None:
        self._shelf = shelf or MediaShelf()
        self._spec = spec
        self._engine = engine
        self.tokenizer = load_tokenizer(model_folder) if tokenizer is None else tokenizer
        self._template = ChatTemplate(self.tokenizer, spec.model.chat_template_kwargs, spec.model.use_chat_template)
        self._stop_tokens = stop_tokens(model_folder, self.tokenizer, self._template)
        self._pool = CodePool(spec.code, spec.functions())
        self._toolbox = Toolbox(spec.code, self._pool)
        self.detector = Detector(self._pool)
        self._examiner = Examiner()
        self.in_flight: set[Activity] = set()
        self._server = GatewayServer()
        self._environments: dict[str, Environment] = {}
        self._loops: dict[str, dict[str, AgentLoop]] = {}
        self._sources = {source.name: source for source in spec.all_sources}

    async def start(self) -> None:
        """Loads the tools and starts the environments. Raises InputError for any that cannot be used."""
        await self._pool.start()
        for source in self._spec.all_sources:
            self._loops[source.name] = {}
            for harness in source.all_harnesses:
                self._loops[source.name][harness.name] = await self._make(source, harness)

    def extend_deadlines(self, seconds: float) -> None:
        """Pushes back the deadline of each rollout in flight, for time in which none could go on."""
        for activity in self.in_flight:
            activity.extend_deadlines(seconds)

    def find(self, source: str, harness: str) -> AgentLoop:
        """Returns the loop of one of a source's harnesses. Raises InputError if the source has none of that name."""
        return self._loops[source][self._sources[source].harness_named(harness).name]

    def __getitem__(self, source: str) -> AgentLoop:
        """Returns the loop of a source's first harness."""
        return next(iter(self._loops[source].values()))

    async def close(self) -> None:
        """Closes the endpoint, the environments, the tools' servers and the code pool, and gives back warm pods."""
        await self._server.close()
        for environment in self._environments.values():
            await environment.aclose()
        await self._toolbox.close()
        self._pool.close()
        await release_sandboxes(source.environment for source in self._spec.all_sources)

    async def _make(self, source: SourceSpec, harness: HarnessSpec) -> AgentLoop:
        spec = _with_mounts(source.environment, mounts_of(harness))
        if "screenshot" in harness.tools and not spec.traits.takes_screenshots:
            raise InputError(
                f"The harness '{harness.name}' has the tool 'screenshot', but the environment '{spec.kind}' renders "
                "nothing. Set environment.kind to 'visual', or remove the tool."
            )
        tools = [adapt_tool(tool) for tool in await self._toolbox.tools(harness.tools)]
        environment = await self._environment(spec)
        if harness.command and environment.schemas:
            raise InputError(f"The harness '{harness.name}' is a command, and cannot use the tools of '{spec.kind}'.")
        if harness.command and environment.writes_user_turns:
            raise InputError(TAKES_ONE_PROMPT.format(harness=harness.name))
        loop = AgentLoop(
            engine=self._engine,
            chat_format=ChatFormat.named(harness.tool_format or "plain", self._template, self._stop_tokens),
            limits=self._spec.evaluation.limits_of(source.name, self._spec.sampling),
            harness=harness,
            tools=tools,
            environment=environment,
            detector=self.detector,
            examiner=self._examiner,
            in_flight=self.in_flight,
            environment_spec=spec,
            server=self._server,
            sends_routes=self._spec.inference.backend.follows_routes,
            shelf=self._shelf,
        )
        check_distinct(loop.own_tools)
        # An outside agent's tools are not known until it sends them.
        is_outside = harness.command or spec.traits.brings_agent
        loop.chat_format.check_tools([PROBE_TOOL] if is_outside else loop.own_tools)
        wants_sandbox = loop.needs_sandbox or environment.needs_sandbox
        has_episodes = source.objective.runs_episodes or source.data.held_out != 0
        if has_episodes and wants_sandbox and not environment.brings_folder:
            await check_sandbox(spec)
        return loop

    async def _environment(self, spec: EnvironmentSpec) -> Environment:
        """Returns the started environment of a spec. Arms share one, since it may hold a browser or processes."""
        key = spec.model_dump_json()
        if key not in self._environments:
            self._environments[key] = await load_environment(spec, self._pool, self._spec.steps)
            await self._environments[key].start()
        return self._environments[key]


def _with_mounts(spec: EnvironmentSpec, mounts: list[str]) -> EnvironmentSpec:
    sandbox = spec.sandbox.model_copy(update={"mounts": [*spec.sandbox.mounts, *mounts]})
    return spec.model_copy(update={"sandbox": sandbox})
