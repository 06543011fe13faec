"""OpenAI-compatible endpoints, by name. Their keys reach a driver through its environment, and are in no spec."""

import asyncio
import os
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import httpx
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from runtime.errors import InputError

JUDGES_VARIABLE = "ROLLHOUSE_JUDGES"
CALLS_AT_ONCE = 16
_calls_at_once = threading.BoundedSemaphore(CALLS_AT_ONCE)
# Not the loop's own threads, which a slow judge would take from all other work.
_threads = ThreadPoolExecutor(CALLS_AT_ONCE, "judge")


class JudgeError(Exception):
    pass


class Judge(BaseModel):
    base_url: str
    model: str
    api_key: str = Field("", repr=False)

    def ask(self, instructions: str, question: str, timeout: float) -> str:
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": question}]
        try:
            with _calls_at_once:
                response = httpx.post(
                    f"{self.base_url.rstrip('/')}/chat/completions",
                    json={"model": self.model, "messages": messages, "temperature": 0},
                    headers={"Authorization": f"Bearer {self.api_key}"} if self.api_key else {},
                    timeout=timeout,
                )
        except httpx.HTTPError as error:
            # Only the kind of error, here and below: its text may repeat the key.
            raise JudgeError(f"the judge cannot be reached ({type(error).__name__})") from None
        if not response.is_success:
            raise JudgeError(f"the judge answered {response.status_code}")
        try:
            return str(response.json()["choices"][0]["message"]["content"])
        except (ValueError, LookupError, TypeError):
            raise JudgeError("the judge's answer is not a chat completion") from None

    async def ask_async(self, instructions: str, question: str, seconds: float) -> str:
        return await asyncio.wrap_future(_threads.submit(self.ask, instructions, question, seconds))


JUDGES = TypeAdapter(dict[str, Judge])
# Set by a process that has judges from elsewhere than its environment.
known_judges: dict[str, Judge] = {}


def encode_judges(judges: Mapping[str, Judge]) -> str:
    return JUDGES.dump_json(dict(judges)).decode()


def configured_judges() -> dict[str, Judge]:
    try:
        return JUDGES.validate_json(os.environ.get(JUDGES_VARIABLE, "{}")) | known_judges
    except ValidationError:
        raise InputError(
            f'{JUDGES_VARIABLE} must be JSON like {{"name": {{"base_url": ..., "model": ...}}}}.'
        ) from None
