"""What a rubric's code can call to read the database. Each task has a copy, as its `_helpers.py`."""

import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

STATE = "file:system/state.db?mode=ro"
SEED = "system/seed.sql"


def query(sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
    """Returns the rows that a SELECT gives on the database as the agent left it."""
    with closing(sqlite3.connect(STATE, uri=True)) as database:
        return database.execute(sql, parameters).fetchall()


def unchanged_but_for(may_change: dict[str, str]) -> dict[str, Any]:
    """Scores 1 if no row was added, changed or removed, but for those that meet their table's condition."""
    with closing(sqlite3.connect(":memory:")) as before:
        before.executescript(Path(SEED).read_text("utf-8"))
        tables = before.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'")
        for (table,) in tables.fetchall():
            others = f'SELECT * FROM "{table}" WHERE ({may_change.get(table, "0")}) IS NOT TRUE'
            if Counter(before.execute(others)) != Counter(query(others)):
                return {"score": 0, "detail": f"Rows of {table} have changed that the task is not about."}
    return {"score": 1}
