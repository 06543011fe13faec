"""Clean-up that happens however this process ends, SIGKILL included.

A shell waits on a pipe from this process, which the kernel closes. That shell is nobody's child, so that no clean-up of
children, such as Ray's, can remove it first.
"""

import subprocess
from pathlib import Path
from typing import Any

_WHEN_CUT = """exec 3<&0; ( (trap '' HUP INT TERM; read _ <&3; {}) >/dev/null 2>&1 & )"""


def start_tethered(command: list[str], **options: Any) -> "subprocess.Popen[str]":
    """It is killed with all its children once its `stdin` is closed."""
    return _start(_WHEN_CUT.format("kill -s KILL 0") + '; exec "$@" </dev/null 3<&-', command, **options)


def tether_folder(folder: Path) -> "subprocess.Popen[str]":
    """The folder is removed once the result's `stdin` is closed."""
    shell = _start(_WHEN_CUT.format('rm -rf -- "$1"'), [str(folder)])
    shell.wait()
    return shell


def _start(script: str, arguments: list[str], **options: Any) -> "subprocess.Popen[str]":
    # A group of its own, but not a session: an attempt's processes are found by theirs.
    command = ["sh", "-c", script, "sh", *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, errors="replace", process_group=0, **options)
