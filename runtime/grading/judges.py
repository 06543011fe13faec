"""OpenAI-compatible endpoints, by name. Their keys reach a driver through its environment, and are in no spec."""

import os
import threading
from collections.abc import Mapping

import httpx
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from runtime.errors import InputError

JUDGES_VARIABLE = "ROLLHOUSE_JUDGES"
_calls_at_once = threading.BoundedSemaphore(16)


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
        return str(response.json()["choices"][0]["message"]["content"])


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
