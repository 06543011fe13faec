"""A host's Agent Loops: one for each source and harness, sharing a tokenizer, a code pool and an endpoint."""

from pathlib import Path

from runtime import plugins
from runtime.code.pool import CodePool
from runtime.code.tools import Toolbox, check_distinct
from runtime.credit.detection import Detector
from runtime.environments.loading import load_environment
from runtime.harness.protocol import ToolSchema
from runtime.inference.protocol import InferenceEngine
from runtime.models.tokenizer import load_tokenizer, stop_tokens
from runtime.rollout.activity import Activity
from runtime.rollout.agent_loop import AgentLoop
from runtime.rollout.chat import ChatFormat
from runtime.spec import RunSpec


class Loops:
    def __init__(self, spec: RunSpec, model_folder: Path, engine: InferenceEngine) -> None:
        self._spec, self._engine = spec, engine
        self.tokenizer = load_tokenizer(model_folder)
        self._stop_tokens = stop_tokens(model_folder, self.tokenizer)
        self._pool = CodePool(spec.code, spec.functions())
        self._toolbox = Toolbox(spec.code, self._pool)
        self.detector = Detector(self._pool)
        self.in_flight: set[Activity] = set()
        self._loops: dict[str, dict[str, AgentLoop]] = {}

    async def start(self) -> None:
        await self._pool.start()
        for source in self._spec.sources:
            self._loops[source.name] = {}
            for harness in source.all_harnesses:
                tools = await self._toolbox.tools(harness.tools)
                environment = await load_environment(source.environment, self._pool)
                schemas = [t.schema for t in tools] + [ToolSchema(**s) for s in getattr(environment, "schemas", [])]
                check_distinct(schemas)
                tool_format = plugins.TOOL_FORMATS.load(harness.tool_format)()
                chat_format = ChatFormat(self.tokenizer, self._stop_tokens, tool_format)
                chat_format.check_tools(schemas)
                self._loops[source.name][harness.name] = AgentLoop(
                    self._engine,
                    chat_format,
                    self._spec.sampling,
                    harness,
                    tools,
                    environment,
                    self.detector,
                    self.in_flight,
                )

    def find(self, source: str, harness: str = "") -> AgentLoop:
        """With no harness of that name, the source's first."""
        loops = self._loops[source]
        return loops.get(harness) or next(iter(loops.values()))

    def __getitem__(self, source: str) -> AgentLoop:
        return self.find(source)

    async def close(self) -> None:
        for loops in self._loops.values():
            for loop in loops.values():
                loop.environment.close()
        await self._toolbox.close()
        self._pool.close()
