"""Counts, for each function of a project, the tests of each file that run it."""

import atexit
import json
import os
import sys
import threading
from collections import Counter
from pathlib import Path
from types import FrameType


def start(project: str, out: str) -> None:
    """Watches this process, which is pytest's. When it exits, it adds a line of JSON to the file `out`."""
    calls = set()
    # A test may replace `os.environ` with a mock.
    variables = os.environ

    def watch(frame: FrameType, event: str, argument: object) -> None:
        if event == "call" and frame.f_code.co_filename.startswith(project):
            calls.add((frame.f_code.co_filename, frame.f_code.co_firstlineno, variables.get("PYTEST_CURRENT_TEST", "")))

    def save() -> None:
        sys.setprofile(None)
        tests = {(os.path.relpath(path, project), line, test.rpartition(" ")[0]) for path, line, test in calls}
        counts = Counter((f"{path}:{line}", test.partition("::")[0]) for path, line, test in tests)
        with Path(out).open("a") as file:
            print(json.dumps([[*pair, count] for pair, count in counts.items()]), file=file)

    atexit.register(save)
    threading.setprofile(watch)
    sys.setprofile(watch)
