"""How commands find the server, and how they print what it returns."""

import json
import os
from collections.abc import Callable, Iterable
from typing import Any

import click

from controlplane.home import server_file
from rollhouse.client import Client, Row
from runtime.errors import InputError


def running_server() -> dict[str, str]:
    """Returns the address and token that this machine's `rollhouse up` has recorded, or an empty dict."""
    return json.loads(server_file().read_text()) if server_file().exists() else {}


class Api(Client):
    """The `Client` of `ROLLHOUSE_URL` with `ROLLHOUSE_TOKEN`, or else of this machine's `rollhouse up`."""

    def __init__(self) -> None:
        local = running_server()
        url = os.environ.get("ROLLHOUSE_URL", local.get("url", "")).rstrip("/")
        is_local = url == local.get("url")
        # The local token must never go to another server.
        token = os.environ.get("ROLLHOUSE_TOKEN") or (local["token"] if is_local else None)
        if not url or not token:
            raise InputError("No server to talk to. Run `rollhouse up`, or set ROLLHOUSE_URL and ROLLHOUSE_TOKEN.")
        super().__init__(url, token, is_internal=is_local)

    def checkpoint_step(self, run: int, step: int | None) -> int:
        """Returns `step`, or if that is None the step of the run's newest checkpoint."""
        if step is None:
            step = max((checkpoint["step"] for checkpoint in self.each(f"runs/{run}/checkpoints/")), default=None)
        if step is None:
            raise InputError(f"Run {run} has no checkpoint yet. Pausing it makes one.")
        return step


def echo_list(
    items: Iterable[Row], header: list[str], as_json: bool, cells: Callable[[Row], list[Any]] | None = None
) -> None:
    """Prints a list as a table, or whole as one JSON array. With no `cells`, the header names the keys to show."""
    if as_json:
        click.echo(json.dumps(list(items), indent=2))
    else:
        echo_table(header, [cells(item) if cells else [item[key] for key in header] for item in items])


def echo_table(header: list[str], rows: list[list[Any]]) -> None:
    """Prints rows under a header, in aligned columns."""
    lines = [header, *([("" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        echo_text("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def echo_text(text: str, err: bool = False) -> None:
    """Prints text that a model may have written, without the control characters that a terminal would obey."""
    click.echo("".join(c if c.isprintable() or c == "\n" else "?" for c in text), err=err)
