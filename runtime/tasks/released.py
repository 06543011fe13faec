"""Reads the layout of the MiMo-V2.6-RL-oss files, which keep a task's own fields inside `extra_info`."""

import json
from dataclasses import replace
from typing import Any

from runtime.tasks.names import ID_BY_MARK
from runtime.tasks.rows import Row, RowError


def is_released(values: dict[str, Any]) -> bool:
    """Says whether a row has the layout of the MiMo-V2.6-RL-oss files."""
    info = values.get("extra_info")
    return isinstance(info, dict) and any(mark in info for mark in ID_BY_MARK)


def flatten(row: Row) -> Row:
    """Makes columns of the fields in such a row's `extra_info`. Its own columns stay, and win where names clash."""
    if not is_released(row.values):
        return row
    info = {key: value for key, value in row.values["extra_info"].items() if value is not None}
    instance = info.pop("instance_json", {})
    if isinstance(instance, str):
        try:
            instance = json.loads(instance)
        except json.JSONDecodeError as error:
            problem = f"'extra_info.instance_json' is not valid JSON ({error.msg}, character {error.pos + 1})."
            raise RowError(row.place, problem) from None
        except (ValueError, RecursionError):
            raise RowError(row.place, "'extra_info.instance_json' is nested too deep, or has a huge number.") from None
    if not isinstance(instance, dict):
        raise RowError(row.place, f"'extra_info.instance_json' must hold a JSON object, got {instance!r:.60}.")
    return replace(row, values=row.values | instance | info | row.values)
