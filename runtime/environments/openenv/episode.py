"""One attempt at an OpenEnv environment: replies or tool calls go in as actions, and observations come back."""

import logging
from functools import cache, partial

from rollhouse.rollout import Rollout
from runtime.environments.openenv.actions import ActionFormat
from runtime.environments.openenv.observations import as_text, parts_of_observation, text_of_observation
from runtime.environments.openenv.options import OpenEnvOptions
from runtime.environments.openenv.wire import InvalidAction, Json, OpenEnvError, Session, StepResult
from runtime.environments.protocol import Episode
from runtime.errors import ArgumentError, ToolError
from runtime.harness.content import checked
from runtime.harness.protocol import Stop
from runtime.media.item import Content
from runtime.trajectory import Reward, StopReason
from runtime.usercode.mcp_results import content_of_result
from runtime.usercode.tools import RemoteTool

logger = logging.getLogger(__name__)

NOTHING_TO_SHOW = "(The observation is empty.)"


class OpenEnvEpisode(Episode):
    """Takes the model's actions in one session, and keeps their rewards."""

    def __init__(
        self, session: Session, start: StepResult, actions: ActionFormat, tools: list[Json], options: OpenEnvOptions
    ) -> None:
        self._session = session
        self._actions = actions
        self._options = options
        self._rewards: list[float] = []
        self._steps = 0
        self._invalid_actions = 0
        self._last = start
        self.tools = [RemoteTool.of(tool, partial(self._call_tool, tool["name"])) for tool in tools]
        if not actions.is_tool_call:
            self.next_user_turn = self._act_on

    async def begin(self) -> None:
        """Writes the first turn: the observation that the session began with, and how to write an action."""
        parts = parts_of_observation(self._last.observation, self._options.show)
        if instruction := self._actions.instruction:
            # A blank line parts the two.
            parts.append(f"\n{instruction}" if parts else instruction)
        self.first_user_turn = await checked(parts)

    async def grade(self, rollout: Rollout) -> Reward:
        options = self._options
        if self._last.done and not self._rewards:
            return Reward.invalid("the server ended the episode, and gave no reward at any step")
        earned = sum(self._rewards[-1:] if options.last_reward_only else self._rewards)
        if earned < 0 and options.invalid_action_reward == 0 and not self.tools:
            _warn_that_not_acting_pays(options.url[0])
        return Reward(
            earned + self._invalid_actions * options.invalid_action_reward,
            parts={"steps": self._steps, "invalid_actions": self._invalid_actions, "done": float(self._last.done)},
            # The model is never shown the observation that ends the episode, which often says why.
            details=f"Rewards: {self._rewards}\n\nLast observation:\n{text_of_observation(self._last.observation, [])}",
        )

    async def _act_on(self, reply: str) -> Content | None:
        try:
            result = await self._step(self._actions.read(reply))
        except InvalidAction as error:
            self._invalid_actions += 1
            return f"That reply is not an action. {error}"
        if result.done:
            return None
        return await checked(parts_of_observation(result.observation, self._options.show)) or NOTHING_TO_SHOW

    async def _call_tool(self, name: str, arguments: Json) -> Content:
        # The server also has MCP's own calls, but only a step carries a reward.
        result = await self._step({"type": "call_tool", "tool_name": name, "arguments": arguments})
        if result.done:
            raise Stop(StopReason.ANSWERED)
        match result.observation:
            case {"error": {"error_type": "invalid_args", "message": message}}:
                raise ArgumentError(message)
            case {"error": {"error_type": "transport_error", "message": message}}:
                raise OpenEnvError(f"the call of {name} failed on the server: {message}")
            case {"error": {"message": message}}:
                raise ToolError(message)
            case {"result": {"content": list()} as of_mcp}:
                return await content_of_result(of_mcp)
            case {"result": value}:
                return as_text(value)
        return await checked(parts_of_observation(result.observation, []))

    async def _step(self, action: Json) -> StepResult:
        self._last = await self._session.step(action)
        self._steps += 1
        if self._last.reward is not None:
            self._rewards.append(self._last.reward)
        return self._last


@cache
def _warn_that_not_acting_pays(url: str) -> None:
    """Warns, once for each server."""
    logger.warning(
        "An episode on %s scored under 0, which is what a rollout gets for never writing a valid action. "
        "Set environment.options.invalid_action_reward below the worst reward of a step.",
        url,
    )
