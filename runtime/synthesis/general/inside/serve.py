"""Makes a fresh database from `system/seed.sql`, and serves the functions of `mock.py` as MCP tools over stdio."""

import inspect
import json
import runpy
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

FOLDER = Path(__file__).resolve().parents[1]
STATE = FOLDER / "system/state.db"


def as_tool(function: Callable[..., Any]) -> Callable[..., str]:
    """Gives a function the database as its first argument. A call is one transaction, and its result is JSON."""

    def tool(**arguments: Any) -> str:
        with closing(sqlite3.connect(STATE)) as database:
            database.row_factory = sqlite3.Row
            database.execute("PRAGMA foreign_keys = ON")
            try:
                with database:
                    return json.dumps(function(database, **arguments), ensure_ascii=False, default=plain)
            except ValueError as refusal:
                raise ToolError(str(refusal)) from None
            except Exception as error:
                # The SDK would hide the cause from whoever is to repair the mock.
                raise ToolError(f"{type(error).__name__}: {error}") from None

    _, *parameters = inspect.signature(function, eval_str=True).parameters.values()
    annotations = {parameter.name: parameter.annotation for parameter in parameters}
    tool.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    tool.__annotations__ = {name: own for name, own in annotations.items() if own is not inspect.Parameter.empty}
    return tool


def plain(value: Any) -> Any:
    """Turns a row into an object, and a date or a decimal into text."""
    return dict(value) if isinstance(value, sqlite3.Row) else str(value)


def main() -> None:
    """Serves the mock's public functions."""
    STATE.unlink(missing_ok=True)
    with closing(sqlite3.connect(STATE)) as database:
        database.executescript((FOLDER / "system/seed.sql").read_text("utf-8"))
    server = MCPServer("mock", log_level="WARNING")
    for name, value in runpy.run_path(str(FOLDER / "tools/mock.py"), run_name="mock").items():
        if inspect.isfunction(value) and value.__module__ == "mock" and not name.startswith("_"):
            server.add_tool(as_tool(value), name=name, description=inspect.getdoc(value), structured_output=False)
    server.run()


if __name__ == "__main__":
    main()
