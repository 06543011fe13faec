import asyncio
from itertools import islice
from pathlib import Path
from textwrap import shorten

from runtime import plugins
from runtime.archive import Account, write_trajectories
from runtime.inference.protocol import InferenceEngine
from runtime.models.tokenizer import load_tokenizer, stop_tokens
from runtime.porter.store import PayloadStore
from runtime.rollout.activity import Activity
from runtime.rollout.agent_loop import AgentLoop
from runtime.rollout.chat import ChatFormat
from runtime.seeds import derive_seed
from runtime.spec import RunSpec
from runtime.telemetry.events import Waiting
from runtime.trajectory import Group, Ref, Sample, Sequence, SequenceSummary

OLDEST_REPORTED = 3


class RolloutHost:
    """Runs many Agent Loops on one event loop. Their tokens go to the payload store; the driver gets summaries."""

    def __init__(self, spec: RunSpec, model_folder: Path, engine: InferenceEngine, store: PayloadStore) -> None:
        self._store = store
        self._loops: dict[str, AgentLoop] = {}
        tokenizer = load_tokenizer(model_folder)
        for source in spec.sources:
            tools = [plugins.TOOLS.load(name)() for name in source.harness.tools]
            tool_format = plugins.TOOL_FORMATS.load(source.harness.tool_format)()
            chat_format = ChatFormat(tokenizer, stop_tokens(model_folder, tokenizer), tool_format)
            chat_format.check_tools([tool.schema for tool in tools])
            environment = plugins.ENVIRONMENTS.load(source.environment.kind)(source.environment)
            self._loops[source.name] = AgentLoop(engine, chat_format, spec.sampling, source.harness, tools, environment)

    async def roll_out(self, sample: Sample) -> Group:
        loop = self._loops[sample.source]
        seeds = [derive_seed(sample.seed, index) for index in range(sample.group_size)]
        sequences = await asyncio.gather(*(loop.run(sample, seed) for seed in seeds))
        summaries = [SequenceSummary.of(sequence, self._store.put(sequence)) for sequence in sequences]
        return Group(sample, summaries, _excerpt(sequences[0]))

    async def oldest_work(self) -> list[Waiting]:
        groups = dict[int, Activity]()
        for activity in sorted((a for loop in self._loops.values() for a in loop.in_flight), key=lambda a: a.since):
            groups.setdefault(activity.sample.seed, activity)
        return [activity.report() for activity in islice(groups.values(), OLDEST_REPORTED)]

    async def write_trajectories(self, url: str, entries: list[tuple[Ref[Sequence], Account]]) -> list[tuple[int, int]]:
        return await write_trajectories(url, entries)

    async def close(self) -> None:
        for loop in self._loops.values():
            loop.environment.close()


def _excerpt(sequence: Sequence) -> str:
    """From the task's last message on."""
    segments = sequence.segments
    first_turn = next((index for index, segment in enumerate(segments) if segment.sampled), len(segments))
    turns = [shorten(segment.text, 160, placeholder=" …") for segment in segments[max(first_turn - 1, 0) :]]
    reward = sequence.reward.cause if sequence.reward.value is None else f"reward {sequence.reward.value:g}"
    return f"{' → '.join(turns if len(turns) <= 6 else [*turns[:3], '…', *turns[-2:]])} [{reward}]"
