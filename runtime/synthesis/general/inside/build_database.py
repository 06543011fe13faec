"""Runs the SQL on stdin in an empty database. It prints the tables' sizes and a dump, or exits with what is wrong."""

import json
import sqlite3
import sys


def main() -> None:
    """Builds the database, and checks that it can be built again from its dump."""
    database = sqlite3.connect(":memory:")
    try:
        database.executescript(sys.stdin.buffer.read().decode())
        dangling = database.execute("PRAGMA foreign_key_check").fetchall()
        # A dump holds the values that `random()` and the clock gave, so that every rollout starts the same.
        dump = "\n".join(database.iterdump()) + "\n"
        sqlite3.connect(":memory:").executescript(dump)
    except (sqlite3.Error, ValueError) as error:
        sys.exit(f"SQLite says: {error}")
    names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'")
    rows = {name: database.execute(f'SELECT count(*) FROM "{name}"').fetchone()[0] for (name,) in names.fetchall()}
    orphans = [f"Row {row} of {table} names a row of {parent} that is not there." for table, row, parent, _ in dangling]
    json.dump({"dump": dump, "rows": rows, "orphans": orphans}, sys.stdout)


if __name__ == "__main__":
    main()
