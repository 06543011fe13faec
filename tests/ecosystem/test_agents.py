"""The real Codex CLI and Claude Code, against a scripted policy.

Each runs in a sandbox, which has only loopback, none of this machine's variables, and a key that the gateway made up.
"""

import os
from dataclasses import replace

import pytest

from runtime.environments.terminal.environment import TerminalEnvironment
from runtime.inference.protocol import Finish
from runtime.rollout.programs import mounts_of
from runtime.spec.loading import load_spec
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.task import Task
from runtime.trajectory import StopReason
from tests.support.example_specs import ROOT, Example
from tests.support.scripted import (
    SAMPLE,
    TOKENIZER,
    assert_tokens_are_exact,
    call,
    generation,
    results,
    sandboxed_loop,
)
from tests.support.seeing import seeing

pytestmark = pytest.mark.ecosystem
TEST = '[ "$(cat /app/note.txt)" = "hello world" ]; echo $((! $?)) >/logs/verifier/reward.txt'
TASK = Task(
    "note",
    [{"role": "user", "content": "Write hello world to note.txt."}],
    extra={"cwd": "/app", "tests_files": [{"path": "test.sh", "content": TEST.encode()}]},
)
PATCH = "*** Begin Patch\n*** Update File: note.txt\n@@\n-helo world\n+hello world\n*** End Patch"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
WRITE = f"echo helo world >note.txt; echo {PNG} | base64 -d >dot.png"
# Each looks at an image too. Claude Code sends back its calls with `cd /app &&` cut, and with `replace_all` added.
TURNS = {
    "codex": [
        "<think>abab</think>First a file. " + call("exec_command", cmd=WRITE),
        call("view_image", path="/app/dot.png"),
        call("exec_command", cmd=f"apply_patch <<'END'\n{PATCH}\nEND"),
        call("exec_command", cmd="cat note.txt"),
        "Done.",
    ],
    "claude-code": [
        "<think>abab</think>First a file. " + call("Bash", command=f"cd /app && {WRITE}"),
        call("Read", file_path="/app/note.txt") + call("Read", file_path="/app/dot.png"),
        call("Edit", file_path="/app/note.txt", old_string="helo", new_string="hello"),
        call("Bash", command="cd /app && cat note.txt"),
        "Done.",
    ],
}


@pytest.fixture(params=TURNS)
def agent(request, monkeypatch):
    monkeypatch.setenv("PATH", f"{ROOT}/.venv-ecosystem/{request.param}/bin", prepend=os.pathsep)
    return request.param


async def roll_out(agent, turns, max_context=200_000, sees=False):
    """Runs the harness of the agent's example spec. The test tokenizer has a token for each character."""
    harness = load_spec(str(ROOT / f"examples/field/{agent}.yaml"), {}).sources[0].harness
    spec = EnvironmentSpec(kind="terminal", sandbox={"mounts": mounts_of(harness)})
    loop = sandboxed_loop(*turns, max_context=max_context)
    loop = replace(
        seeing(loop) if sees else loop, harness=harness, environment=TerminalEnvironment(spec), environment_spec=spec
    )
    try:
        return await loop.run(replace(SAMPLE, task=TASK), 0), loop.engine
    finally:
        await loop.server.close()


@pytest.mark.parametrize("sees", [False, True])
async def test_a_five_turn_edit_is_one_context_of_the_sampled_ids(agent, sees):
    sequence, engine = await roll_out(agent, TURNS[agent], sees=sees)
    assert (sequence.stop_reason, sequence.reward.value) == (StopReason.ANSWERED, 1), (
        sequence.reward,
        results(sequence),
    )
    (context,) = sequence.contexts
    assert sum(segment.sampled for segment in context.segments) == 5
    assert len(context.media) == sees
    assert "hello world" in results(sequence)[-1]
    assert_tokens_are_exact([context], engine)


async def test_a_turn_that_is_cut_off_is_a_token_limit_and_not_a_crash(agent):
    cut_off = generation(TOKENIZER.encode("And so on"), Finish.LENGTH)
    sequence, _ = await roll_out(agent, [cut_off] * 10)
    assert sequence.stop_reason is StopReason.TOKEN_LIMIT


async def test_a_context_that_fills_up_is_a_context_limit(agent):
    _, engine = await roll_out(agent, ["Done."])
    sequence, _ = await roll_out(agent, TURNS[agent][:1] * 30, max_context=len(engine.requests[0].prompt) + 50)
    assert sequence.stop_reason is StopReason.CONTEXT_LIMIT


def test_the_example_spec_passes_the_check(agent, tmp_path):
    result = Example(
        agent, tmp_path, {"sampling.max_context": 4096, "sources.0.harness": {"base": agent, "tool_format": "plain"}}
    ).run("check")
    assert result.exit_code == 0, result.output
