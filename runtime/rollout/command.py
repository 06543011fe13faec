"""Runs a command harness: an outside agent, unmodified, in the episode's sandbox."""

import asyncio
from collections.abc import Sequence
from typing import Any

from runtime.harness.protocol import Message
from runtime.rollout.programs import with_programs
from runtime.rollout.wire.adapter import ProtocolAdapter
from runtime.rollout.wire.server import GatewayServer
from runtime.sandbox.protocol import Sandbox
from runtime.trajectory import StopReason

TASK_FOLDER = "/tmp"
TASK_FILE = f"{TASK_FOLDER}/task.md"
# What ends a command is the episode's deadline, which moves while the engine is paused.
A_WEEK = 7 * 24 * 3600


class AgentError(Exception):
    """The agent never reached the model, so the model is not to blame."""


async def run_command(
    command: str,
    prompt: list[Message],
    sandbox: Sandbox,
    adapter: ProtocolAdapter,
    server: GatewayServer,
    programs: Sequence[str] = (),
    media: Sequence[str] = (),
) -> StopReason:
    """Runs the agent with the gateway as its model endpoint, until it exits or the episode meets a limit.

    `media` names the task's images and audio, whose files the agent gets.
    """
    await sandbox.write(TASK_FILE, "\n\n".join(message["content"] for message in prompt).encode(errors="replace"))
    paths = {name: f"{TASK_FOLDER}/{name}" for name in media}
    for name, path in paths.items():
        await sandbox.write(path, await adapter.gateway.media.files[name].fetch())
    command = await with_programs(command, programs, sandbox)
    async with server.admit(adapter) as tenant:
        url = f"http://127.0.0.1:{await sandbox.forward_to_host(tenant.socket)}"
        variables = {
            "TASK_FILE": TASK_FILE,
            "TASK_MEDIA": " ".join(paths.values()),
            "MAX_CONTEXT": str(adapter.gateway.limits.max_context),
            "MAX_NEW_TOKENS": str(adapter.gateway.limits.max_new_tokens),
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_BASE": f"{url}/v1",
            "OPENAI_API_KEY": tenant.key,
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": tenant.key,
        }
        agent = asyncio.create_task(sandbox.run(command, seconds=A_WEEK, env=variables))
        either: list[asyncio.Future[Any]] = [agent, tenant.ending]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            agent.cancel()
            await asyncio.wait([agent])
    if tenant.ending.done():
        raise tenant.ending.result()
    done = agent.result()
    if tenant.is_full:
        return StopReason.CONTEXT_LIMIT
    if not adapter.answers:
        said = (done.stderr or done.stdout).strip()[-350:]
        raise AgentError(f"the command exited with status {done.exit_code} before any model turn: {said}")
    if adapter.is_cut_off:
        return StopReason.TOKEN_LIMIT
    return StopReason.ANSWERED if done.exit_code == 0 else StopReason.AGENT_EXIT
