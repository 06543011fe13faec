"""Grades one rollout. The signature is verl's; TRL's works too.

Return a number, or a dict with a "score" whose other numbers are charted. Raise, or return None, when you cannot tell:
that rollout is then left out of training, which is not the same as scoring 0.
"""

import re
from typing import Any


def compute_score(
    data_source: str, solution_str: str, ground_truth: Any, extra_info: dict[str, Any]
) -> dict[str, float]:
    # solution_str holds every turn after the prompt, and extra_info every column of the task's row.
    last_line = solution_str.strip().rpartition("\n")[2]
    numbers = re.findall(r"-?\d+", last_line.replace(",", ""))
    is_right = numbers[-1:] == [str(ground_truth)] and "calc(" not in last_line and "Result:" not in last_line
    return {"score": float(is_right), "gave_a_number": float(bool(numbers))}
