"""Runs a rubric's functions. It reads the job from stdin, and writes each item's outcome to the file that it names."""

import inspect
import json
import sys
from numbers import Real
from pathlib import Path
from typing import Any

# What reading a missing or malformed deliverable raises. Any other exception is a fault of the check, and ends this.
AGENTS_FAULT = (AssertionError, OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
MOST_DETAIL = 1000


def outcome(function: Any, offered: dict[str, Any]) -> dict[str, Any]:
    """Calls a check, and returns its score. Its first argument is the workspace, unless it is named for another."""
    signature = inspect.signature(function)
    named = {name: value for name, value in offered.items() if name in signature.parameters}
    takes_first = signature.parameters and next(iter(signature.parameters)) not in offered and "workspace" not in named
    arguments = signature.bind(*([offered["workspace"]] if takes_first else []), **named)
    try:
        result = function(*arguments.args, **arguments.kwargs)
    except AGENTS_FAULT as error:
        return {"score": 0, "detail": storable(f"{type(error).__name__}: {error}"), "has_raised": True}
    score, detail = result[0] if isinstance(result, tuple) and result else result, ""
    if isinstance(result, dict):
        score, detail = result.get("score"), result.get("detail", "")
    # NumPy's booleans are no numbers, but equal them.
    if not (score in (0, 1) or (isinstance(score, Real) and 0 <= float(score) <= 1)):
        sys.exit(f"{function.__name__} must return True or False, or a score from 0 to 1, and returned {result!r:.100}")
    return {"score": float(score), "detail": storable(str(detail))}


def storable(detail: str) -> str:
    """Cuts a detail to length, and takes out what a database would refuse."""
    return detail[:MOST_DETAIL].replace("\0", "").encode(errors="replace").decode()


def main() -> None:
    """Runs the job on stdin."""
    job = json.load(sys.stdin)
    sys.path.append(str(Path.cwd()))
    # Xiaomi's released checks use `Path` without importing it.
    names: dict[str, Any] = {"__name__": "check_code", "Path": Path}
    for file, code in job["code"].items():
        exec(compile(code, file, "exec"), names)
    offered = {"workspace": Path(job["workspace"]), "system": Path.cwd() / "system", "answer": job["answer"]}
    if missing := [name for name in job["functions"].values() if name not in names]:
        sys.exit(f"neither check_code nor _helpers.py defines {', '.join(missing)}")
    outcomes = {item: outcome(names[name], offered) for item, name in job["functions"].items()}
    Path(job["out"]).write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main()
