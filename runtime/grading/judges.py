"""OpenAI-compatible endpoints, by name. Their keys reach a driver through its environment, and are in no spec."""

import asyncio
import os
import random
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import httpx
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from runtime.errors import InputError
from runtime.grading.usage import charge

JUDGES_VARIABLE = "ROLLHOUSE_JUDGES"
FIRST_WAIT_SECONDS = 0.5
TRY_AGAIN = {408, 409, 429, 500, 502, 503, 504, 529}
Json = dict[str, Any]


class JudgeError(Exception):
    pass


class JudgeUnreachable(JudgeError):
    """The endpoint is down or refuses us, so the next call would fare no better."""


class Judge(BaseModel):
    base_url: str
    model: str
    api_key: str = Field("", repr=False)
    # For accounts. It is set from the name that the judge is registered under.
    name: str = "judge"
    # Calls at once, from each process that asks it.
    concurrency: int = Field(16, ge=1, le=1024)
    retries: int = Field(3, ge=0, le=20)
    # For a million tokens.
    input_price: float = Field(0, ge=0, allow_inf_nan=False)
    output_price: float = Field(0, ge=0, allow_inf_nan=False)
    # It takes `response_format` with a JSON schema.
    structured: bool = False

    def ask(self, instructions: str, question: str, timeout: float) -> str:
        return str(self.submit(_plain(instructions, question), timeout).result().get("content"))

    async def ask_async(self, instructions: str, question: str, seconds: float) -> str:
        return str((await self.complete(_plain(instructions, question), seconds)).get("content"))

    async def complete(self, request: Json, seconds: float) -> Json:
        return await asyncio.wrap_future(self.submit(request, seconds))

    def submit(self, request: Json, seconds: float) -> Future[Json]:
        """Gives the answer's message. `seconds` covers the wait for a free place, and every retry."""
        threads = _threads(self.base_url, self.model, self.concurrency)
        return threads.submit(copy_context().run, self._complete, request, time.monotonic() + seconds)

    def _complete(self, request: Json, deadline: float) -> Json:
        started = time.monotonic()
        try:
            return self._read(self._post({"model": self.model, "temperature": 0, **request}, deadline))
        except JudgeError:
            charge(self.name, failures=1)
            raise
        finally:
            charge(self.name, calls=1, seconds=time.monotonic() - started)

    def _post(self, body: Json, deadline: float) -> httpx.Response:
        url = f"{self.base_url.rstrip('/')}/chat/completions"
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        for attempt in range(self.retries + 1):
            wait = FIRST_WAIT_SECONDS * 2**attempt * random.uniform(0.5, 1)
            if (left := deadline - time.monotonic()) <= 0:
                raise JudgeError("the judge was too busy to be asked in time")
            try:
                response = _client().post(url, json=body, headers=headers, timeout=httpx.Timeout(left, connect=10))
            except httpx.ReadTimeout:
                raise JudgeError("the judge's answer was late") from None
            except httpx.HTTPError as error:
                # Only the kind of error, here and below: its text may repeat the key.
                problem = f"the judge cannot be reached ({type(error).__name__})"
            else:
                if response.is_success:
                    return response
                problem, wait = f"the judge answered {response.status_code}", _retry_after(response, wait)
                if response.status_code not in TRY_AGAIN:
                    # Any other refusal is of this request alone, which may be too long.
                    raise (JudgeUnreachable if response.status_code in (401, 403, 404) else JudgeError)(problem)
            if attempt == self.retries or time.monotonic() + wait >= deadline:
                break
            charge(self.name, retries=1)
            time.sleep(wait)
        raise JudgeUnreachable(problem)

    def _read(self, response: httpx.Response) -> Json:
        try:
            whole = response.json()
            usage, message = whole.get("usage") or {}, dict(whole["choices"][0]["message"])
            read, written = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            raise JudgeError("the judge's answer is not a chat completion") from None
        cost = (read * self.input_price + written * self.output_price) / 1e6
        charge(self.name, input_tokens=read, output_tokens=written, cost=cost)
        return message


def _plain(instructions: str, question: str) -> Json:
    return {"messages": [{"role": "system", "content": instructions}, {"role": "user", "content": question}]}


@cache
def _threads(base_url: str, model: str, count: int) -> ThreadPoolExecutor:
    """They are the limit on calls at once. Not the event loop's own, which a slow judge would take from other work."""
    return ThreadPoolExecutor(count, "judge")


@cache
def _client() -> httpx.Client:
    return httpx.Client(limits=httpx.Limits(max_connections=None))


def _retry_after(response: httpx.Response, otherwise: float) -> float:
    """The header holds seconds, or a date."""
    asked = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(asked))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(asked).timestamp() - time.time())
    return otherwise


JUDGES = TypeAdapter(dict[str, Judge])
# Set by a process that has judges from elsewhere than its environment.
known_judges: dict[str, Judge] = {}


def encode_judges(judges: Mapping[str, Judge]) -> str:
    return JUDGES.dump_json(dict(judges)).decode()


def configured_judges() -> dict[str, Judge]:
    try:
        judges = JUDGES.validate_json(os.environ.get(JUDGES_VARIABLE, "{}")) | known_judges
    except ValidationError:
        raise InputError(
            f'{JUDGES_VARIABLE} must be JSON like {{"name": {{"base_url": ..., "model": ...}}}}.'
        ) from None
    return {name: judge.model_copy(update={"name": name}) for name, judge in judges.items()}


def find_judge(name: str) -> Judge:
    if judge := configured_judges().get(name):
        return judge
    raise JudgeUnreachable(f"no judge named '{name}' was registered when this attempt started")
