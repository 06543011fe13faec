"""The REST API, for the commands that use it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import httpx

from controlplane.home import server_file
from runtime.errors import InputError


def running_server() -> dict[str, str]:
    return json.loads(server_file().read_text()) if server_file().exists() else {}


class Api:
    """Talks to `ROLLHOUSE_URL` with `ROLLHOUSE_TOKEN`, or else to this machine's `rollhouse up`."""

    def __init__(self) -> None:
        local = running_server()
        self.url = os.environ.get("ROLLHOUSE_URL", local.get("url", "")).rstrip("/")
        is_local = self.url == local.get("url")
        # The local token must never go to another server.
        token = os.environ.get("ROLLHOUSE_TOKEN") or (local["token"] if is_local else None)
        if not self.url or not token:
            raise InputError("No server to talk to. Run `rollhouse up`, or set ROLLHOUSE_URL and ROLLHOUSE_TOKEN.")
        self.token = token
        self._client = httpx.Client(
            base_url=f"{self.url}/api/v1/",
            headers={"Authorization": f"Bearer {token}"},
            timeout=300,
            trust_env=not is_local,
        )

    def get(self, route: str, **params: Any) -> Any:
        return self._json("GET", route, params=params or None)

    def post(self, route: str, **options: Any) -> Any:
        return self._json("POST", route, **options)

    def each(self, route: str, **params: Any) -> Iterator[Any]:
        """Every item of a list, the newest first."""
        while True:
            page = self.get(route, **params)
            yield from page["results"]
            if not page["next"]:
                return
            # Only its query: behind a proxy, the server may not know its own address.
            params = dict(httpx.URL(page["next"]).params)

    def checkpoint_step(self, run: int, step: int | None) -> int:
        """With none, the newest."""
        if step is None:
            step = max((checkpoint["step"] for checkpoint in self.each(f"runs/{run}/checkpoints/")), default=None)
        if step is None:
            raise InputError(f"Run {run} has no checkpoint yet. Pausing it makes one.")
        return step

    def patch(self, route: str, **options: Any) -> Any:
        return self._json("PATCH", route, **options)

    def download(self, route: str, out: Path) -> None:
        draft = out.with_name(f"{out.name}.part")
        try:
            with self.stream("GET", route) as response, draft.open("wb") as file:
                file.writelines(response.iter_bytes())
            draft.replace(out)
        except OSError as error:
            raise InputError(f"Cannot write {out}: {error.strerror}.") from None
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def stream(self, method: str, route: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._client.stream(method, route, **options) as response:
                if not response.is_success:
                    raise InputError(_refusal(response))
                yield response
        except httpx.TransportError as error:
            raise InputError(f"Cannot reach {self.url}: {error}. Is `rollhouse up` running?") from None

    def _json(self, method: str, route: str, **options: Any) -> Any:
        with self.stream(method, route, **options) as response:
            return json.loads(response.read())


def _refusal(response: httpx.Response) -> str:
    try:
        return json.loads(response.read())["detail"]
    except (ValueError, KeyError, TypeError):
        return f"The server answered {response.status_code} {response.reason_phrase}."


def echo_table(header: list[str], rows: list[list[Any]]) -> None:
    lines = [header, *([("" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        echo_text("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def echo_text(text: str, err: bool = False) -> None:
    """For text that a model may have written: a terminal would obey its control characters."""
    click.echo("".join(c if c.isprintable() or c == "\n" else "?" for c in text), err=err)
