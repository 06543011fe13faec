"""OpenAI-compatible endpoints, by name. Their secrets reach a driver through its environment, and are in no spec."""

import asyncio
import importlib
import json
import os
import random
import re
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from threading import Event
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, field_validator

from runtime.errors import InputError
from runtime.judges.errors import JudgeError, JudgeUnavailable, JudgeUnreachable
from runtime.judges.replies import Completion, read_reply, text_of
from runtime.judges.tokens import Json, quote
from runtime.judges.usage import charge
from runtime.media.marks import Kind
from runtime.spec.options import Options

__all__ = [
    "JUDGES_VARIABLE",
    "Json",
    "Judge",
    "JudgeError",
    "JudgeUnreachable",
    "configured_judges",
    "encode_judges",
    "find_judge",
    "known_judges",
    "load_sdk",
]

JUDGES_VARIABLE = "ROLLHOUSE_JUDGES"
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 30
# How long past its deadline a call's thread has to say why it failed.
GRACE_SECONDS = 0.25
# The fields of a request that the asker decides.
OWN_FIELDS = ("model", "messages", "stream", "tools", "tool_choice")
HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
TRANSPORT_HEADERS = ("host", "content-length", "transfer-encoding")


class Judge(BaseModel):
    """An endpoint that serves chat completions, with the settings of every request to it."""

    base_url: str
    model: str
    api_key: str = Field("", repr=False)
    # Its usage is charged under this. It is set from the name that the judge is registered under.
    name: str = "judge"
    # Calls at once, from each process that asks it.
    concurrency: int = Field(16, ge=1, le=1024)
    retries: int = Field(3, ge=0, le=20)
    # The prices of a million tokens.
    input_price: float = Field(0, ge=0, allow_inf_nan=False)
    output_price: float = Field(0, ge=0, allow_inf_nan=False)
    # It takes `response_format` with a JSON schema.
    structured: bool = False
    # It is given the images, or the audio, of the rollouts that it reads.
    sees_images: bool = False
    hears_audio: bool = False
    # With none, none is sent, since many reasoning models refuse it.
    temperature: float | None = Field(None, ge=0, le=2, allow_inf_nan=False)
    # The size of its context, for the question and the answer together.
    context_tokens: int | None = Field(None, ge=1024, le=100_000_000)
    # More fields for every request, such as `reasoning_effort`.
    extra_body: Options = {}
    # Their values are secret, like the key.
    extra_headers: dict[str, str] = Field({}, repr=False)
    # Why it cannot be asked, if it cannot. Only the work that asks it then fails, and with these words.
    problem: str = ""

    @field_validator("api_key")
    @classmethod
    def _check_key(cls, key: str) -> str:
        if not _is_one_line(key.strip()):
            raise ValueError("the key must be one line of ASCII, since it travels in a header.")
        return key.strip()

    @field_validator("extra_body")
    @classmethod
    def _check_body(cls, body: Json) -> Json:
        if taken := [name for name in OWN_FIELDS if name in body]:
            raise ValueError(f"Rollhouse sets '{taken[0]}' itself. Remove it.")
        return body

    @field_validator("extra_headers", mode="before")
    @classmethod
    def _check_headers(cls, headers: Any) -> dict[str, str]:
        """Runs before pydantic's own checks, whose messages would quote the secret."""
        if not isinstance(headers, dict) or not all(HEADER_NAME.fullmatch(str(name)) for name in headers):
            raise ValueError("give each header as a name, such as X-Api-Key, and a value.")
        for name, value in headers.items():
            if not isinstance(value, str) or not value.strip() or not _is_one_line(value):
                raise ValueError(f"the value of '{name}' must be one line of ASCII text.")
            if name.lower() in TRANSPORT_HEADERS:
                raise ValueError(f"Rollhouse sets '{name}' itself. Remove it.")
        return {name: value.strip() for name, value in headers.items()}

    def ask(self, instructions: str, question: str, timeout: float) -> str:
        """Returns the judge's answer as free text, for a plugin. `asking.ask` also fits and checks a question."""
        return text_of(self.submit(_plain(instructions, question), timeout).result())

    async def ask_async(self, instructions: str, question: str, seconds: float) -> str:
        """Does what `ask` does, without blocking the event loop."""
        return text_of(await self.complete(_plain(instructions, question), seconds))

    async def complete(self, request: Json, seconds: float) -> Json:
        """Returns the message that answers a chat request. `seconds` covers the wait for a place, and every retry."""
        abandoned = Event()
        try:
            async with asyncio.timeout(seconds + GRACE_SECONDS):
                return await asyncio.wrap_future(self.submit(request, seconds, abandoned))
        except TimeoutError:
            raise JudgeError("the judge's answer was late") from None
        finally:
            abandoned.set()

    def submit(self, request: Json, seconds: float, abandoned: Event | None = None) -> Future[Json]:
        """Starts a call on one of the judge's threads. It is not retried once `abandoned` is set."""
        threads = _threads(self.base_url, self.model, self.concurrency)
        deadline = time.monotonic() + seconds
        return threads.submit(copy_context().run, self._complete, request, deadline, abandoned or Event())

    @property
    def media_kinds(self) -> set[Kind]:
        """The kinds of media that it takes."""
        takes: dict[Kind, bool] = {"image": self.sees_images, "audio": self.hears_audio}
        return {kind for kind, is_taken in takes.items() if is_taken}

    @property
    def request_settings(self) -> Json:
        """The fields that this judge's settings add to every request."""
        return ({} if self.temperature is None else {"temperature": self.temperature}) | self.extra_body

    def _complete(self, request: Json, deadline: float, abandoned: Event) -> Json:
        started = time.monotonic()
        # `quote` replaces half characters, which cannot be sent.
        body = json.loads(quote({"model": self.model} | self.request_settings | request))
        try:
            completion = self._send_with_retries(body, deadline, abandoned)
            read = completion.input_tokens
            written = completion.output_tokens
            cost = (read * self.input_price + written * self.output_price) / 1e6
            charge(self.name, input_tokens=read, output_tokens=written, cost=cost)
            completion.check(body["messages"])
            return completion.message
        except JudgeError:
            charge(self.name, failures=1)
            raise
        finally:
            charge(self.name, calls=1, seconds=time.monotonic() - started)

    def _send_with_retries(self, body: Json, deadline: float, abandoned: Event) -> Completion:
        """Sends a request again after a passing failure. The SDK's own retries know neither deadlines nor accounts."""
        from runtime.judges.endpoint import send

        if self.problem:
            raise JudgeUnreachable(self.problem)
        left = deadline - time.monotonic()
        if left <= 0:
            raise JudgeError("the judge was too busy to be asked in time")
        # A little time is kept back, so that a judge which stays down is reported as such and not as late.
        margin = 0.05 * left
        retries = self.retries
        backoff = FIRST_WAIT_SECONDS
        while True:
            try:
                reply = send(self.base_url, self._headers(), body, deadline)
                return read_reply(reply, self._secrets(), self.request_settings)
            except JudgeUnavailable as failure:
                wait = failure.retry_after or backoff * random.uniform(0.5, 1)
                left = min(left, deadline - time.monotonic()) - wait
                if retries == 0 or left <= margin:
                    raise JudgeUnreachable(str(failure), failure.status) from None
                # Quotas are by the minute, so a rate limit is waited out for as long as there is time.
                if failure.status != 429:
                    retries -= 1
            charge(self.name, retries=1)
            time.sleep(wait)
            if abandoned.is_set():
                raise JudgeError("nobody waits for the judge's answer any more")
            backoff = min(2 * backoff, LONGEST_WAIT_SECONDS)

    def _headers(self) -> dict[str, str]:
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        if self.api_key and "api-version=" in self.base_url:
            # This is where Azure's dated API looks for a key.
            headers["Api-Key"] = self.api_key
        return headers | {name.title(): value for name, value in self.extra_headers.items()}

    def _secrets(self) -> set[str]:
        """Returns the key and the headers' values, each also without a scheme such as `Bearer`."""
        values = [value for value in (self.api_key, *self.extra_headers.values()) if value]
        return {*values, *(value.split()[-1] for value in values)}


def load_sdk() -> None:
    """Imports the `openai` SDK ahead of a call, so that the seconds which that takes do not count as the judge's."""
    importlib.import_module("runtime.judges.endpoint")


def _is_one_line(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _plain(instructions: str, question: str) -> Json:
    return {"messages": [{"role": "system", "content": instructions}, {"role": "user", "content": question}]}


@cache
def _threads(base_url: str, model: str, count: int) -> ThreadPoolExecutor:
    """Returns a judge's threads, which limit its calls at once. A slow judge must not take the event loop's own."""
    return ThreadPoolExecutor(count, "judge")


JUDGES = TypeAdapter(dict[str, Judge])
# Set by a process that has judges from elsewhere than its environment.
known_judges: dict[str, Judge] = {}


def encode_judges(judges: Mapping[str, Judge]) -> str:
    """Writes judges, with their secrets, as the value of ROLLHOUSE_JUDGES."""
    return JUDGES.dump_json(dict(judges)).decode()


def configured_judges() -> dict[str, Judge]:
    """Returns the judges that this process may ask, by name."""
    try:
        judges = JUDGES.validate_json(os.environ.get(JUDGES_VARIABLE) or "{}") | known_judges
    except ValidationError as error:
        # The value at fault is left out, since it may be a secret.
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "As it is"
        raise InputError(
            f'{JUDGES_VARIABLE} must be JSON like {{"name": {{"base_url": ..., "model": ...}}}}. '
            f"{place}: {problem['msg'].removeprefix('Value error, ')}"
        ) from None
    return {name: judge.model_copy(update={"name": name}) for name, judge in judges.items()}


def find_judge(name: str) -> Judge:
    """Returns the judge of this name, or raises JudgeUnreachable."""
    if judge := configured_judges().get(name):
        return judge
    raise JudgeUnreachable(f"no judge named '{name}' was registered when this attempt started")
