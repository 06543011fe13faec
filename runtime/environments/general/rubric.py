"""Grades by a rubric. Each item is checked by code in the sidecar, or by a judge that the host calls."""

import asyncio
import filecmp
import json
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import BaseModel, Field, TypeAdapter

from runtime.environments.general.folder import OWN_SCRIPTS, TaskFolder
from runtime.environments.general.manifest import SOURCE_GATE, Item, Rubric
from runtime.environments.general.sidecar import Ungradable, ending, put_script, verifier_environment
from runtime.judges.asking import ask
from runtime.judges.attachments import Files
from runtime.judges.client import Json, Judge, JudgeError
from runtime.judges.errors import first_error
from runtime.judges.evidence import Question, cut, quote
from runtime.sandbox.protocol import Sandbox
from runtime.trajectory import Reward

ANSWER = "answer.md"
MOST_FILES = 50
# As in Xiaomi's released verifier.
GATE_MARK = 0.999
# The most characters that are read of a file, to bound memory. The judge's context usually cuts a file further.
MOST_OF_A_FILE = 1_000_000
SOURCES_CHANGED = "A file that the agent was given has been changed or removed."
JUDGE_INSTRUCTIONS = (
    "You check an AI agent's work against one criterion. Give your reason in one sentence, and then say whether the "
    "work passes. Do not take the work's own word that the criterion is met."
)


class CheckOutcome(BaseModel):
    """What one of a rubric's functions made of the work."""

    score: float
    detail: str = ""
    has_raised: bool = False

    def describe(self, item: str) -> str:
        """Returns a line for the reward's details."""
        return f"{item} scored {self.score:g}" + (f": {self.detail}" if self.detail else "")


class ItemVerdict(BaseModel):
    """What the judge says of one item."""

    reason: str = ""
    passes: bool = Field(alias="pass")


@dataclass(frozen=True)
class Marking:
    """Marks one rollout, whose workspace has been copied to the host and to the sidecar."""

    folder: TaskFolder
    rubric: Rubric
    sidecar: Sandbox
    workspace: Path
    request: str
    judge: Judge | None
    seconds: float
    # The images and audio of the task's prompt.
    media: Files

    async def reward(self, protect_sources: bool) -> Reward:
        """Returns the weighted mean of the items' scores, or 0 if a gate fails."""
        intact = await self._passes_source_gate(protect_sources)
        parts = {SOURCE_GATE: float(intact)}
        if not intact:
            return Reward(0.0, parts=parts, details=SOURCES_CHANGED)
        answer = await asyncio.to_thread(_text_of, self.workspace / ANSWER)
        outcomes = await self._run_checks(answer)
        scores = {name: outcome.score for name, outcome in outcomes.items()}
        reasons = [one.describe(name) for name, one in outcomes.items() if one.detail or one.score < GATE_MARK]
        # No verdict could raise the score after a failed gate.
        verdicts = await self._ask_judge(answer) if self._passes_gates(scores) else {}
        scores |= {name: float(verdict.passes) for name, verdict in verdicts.items()}
        reasons += [
            f"{name} {'passed' if verdict.passes else 'failed'}: {verdict.reason[:1000]}"
            for name, verdict in verdicts.items()
        ]
        parts["gates"] = float(self._passes_gates(scores))
        parts["checks_raised"] = float(any(outcome.has_raised for outcome in outcomes.values()))
        if not parts["gates"]:
            return Reward(0.0, parts=parts, details="\n".join(reasons))
        weights = {item.id: item.weight for item in self.rubric.own_items if not item.gate}
        earned = sum(weight * scores[name] for name, weight in weights.items())
        return Reward(round(earned / sum(weights.values()), 4), parts=parts, details="\n".join(reasons))

    async def outcomes(self, protect_sources: bool) -> dict[str, CheckOutcome]:
        """Returns the outcome of each item that code checks, the source gate among them."""
        intact = await self._passes_source_gate(protect_sources)
        gate = CheckOutcome(score=float(intact), detail="" if intact else SOURCES_CHANGED)
        answer = await asyncio.to_thread(_text_of, self.workspace / ANSWER)
        return {SOURCE_GATE: gate} | await self._run_checks(answer)

    async def verdicts(self) -> dict[str, bool]:
        """Returns the judge's verdict on each of its items, whatever the gates would say. It needs no sidecar."""
        answer = await asyncio.to_thread(_text_of, self.workspace / ANSWER)
        return {name: verdict.passes for name, verdict in (await self._ask_judge(answer)).items()}

    def _passes_gates(self, scores: dict[str, float]) -> bool:
        """Says whether no gate has failed, of those that have a score so far."""
        return all(scores.get(item.id, 1) >= GATE_MARK for item in self.rubric.own_items if item.gate)

    async def _passes_source_gate(self, protect_sources: bool) -> bool:
        is_guarded = protect_sources and not self.rubric.guards_its_sources
        return not is_guarded or await asyncio.to_thread(self._sources_are_intact)

    def _sources_are_intact(self) -> bool:
        return all(
            (self.workspace / name).is_file() and filecmp.cmp(original, self.workspace / name, shallow=False)
            for name, original in self.folder.source_material().items()
            if not any(fnmatchcase(name, pattern) for pattern in (ANSWER, *self.rubric.editable))
        )

    async def _run_checks(self, answer: str) -> dict[str, CheckOutcome]:
        functions = {item.id: item.fn for item in self.rubric.by("rule")}
        if not functions:
            return {}
        code = {"check_code": self.rubric.check_code}
        if (self.folder.path / "_helpers.py").exists():
            code = {
                "_helpers.py": await asyncio.to_thread(self.folder.file("_helpers.py").read_text, "utf-8-sig")
            } | code
        out = f"{OWN_SCRIPTS}/outcomes.json"
        job = {
            "code": code,
            "functions": functions,
            "workspace": self.folder.manifest.cwd,
            "answer": answer,
            "out": out,
        }
        done = await self.sidecar.run(
            f"python3 {await put_script(self.sidecar, 'run_checks.py')}",
            stdin=json.dumps(job).encode(),
            seconds=self.seconds,
            env=verifier_environment(self.folder),
        )
        if done.exit_code != 0:
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise Ungradable(f"the rubric's code {ending(done)}: {last_line}", done.stderr)
        return TypeAdapter(dict[str, CheckOutcome]).validate_json(await self.sidecar.read(out))

    async def _ask_judge(self, answer: str) -> dict[str, ItemVerdict]:
        items = self.rubric.by("llm")
        try:
            async with asyncio.TaskGroup() as group:
                verdicts = {item.id: group.create_task(self._verdict(item, answer)) for item in items}
        except* JudgeError as errors:
            raise first_error(errors) from None
        return {name: verdict.result() for name, verdict in verdicts.items()}

    async def _verdict(self, item: Item, answer: str) -> ItemVerdict:
        if self.judge is None:
            raise JudgeError("the rubric needs a judge, and environment.options.judge names none that is registered")
        work = {"answer": answer, "files": await asyncio.to_thread(self._files_for, item)}
        criterion = item.question + (f"\nIt is met by: {item.pass_anchor}" if item.pass_anchor else "")

        def write(shown: Json) -> str:
            task = quote(shown["task"])
            work = quote(shown["work"])
            return f"The agent's task: {task}\n\nIts work: {work}\n\nCriterion: {criterion}"

        question = Question({"task": self.request, "work": work}, write, media=self.media)
        return await ask(self.judge, ItemVerdict, JUDGE_INSTRUCTIONS, question, self.seconds)

    def _files_for(self, item: Item) -> dict[str, str]:
        """Returns the text of an item's files. Names are matched against the workspace, so none leads out."""
        patterns = [pattern.removeprefix(f"{self.folder.manifest.cwd}/") for pattern in item.files]
        present = sorted(str(file.relative_to(self.workspace)) for file in self.workspace.rglob("*") if file.is_file())
        names = [name for name in present if any(name == p or fnmatchcase(name, p) for p in patterns)][:MOST_FILES]
        return {name: cut(_text_of(self.workspace / name), MOST_OF_A_FILE) for name in names}


def _text_of(file: Path) -> str:
    content = file.read_bytes()
    return f"[{len(content)} bytes that are not text]" if b"\0" in content else content.decode(errors="replace")
