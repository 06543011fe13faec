"""What the benchmarks of speed have in common: the cost of processes, the CPU's name, and the printing of results."""

import json
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import psutil


def gigabytes(processes: Iterable[psutil.Process]) -> float:
    """Returns the proportional set size, so that pages which the processes share are counted once."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e9


def peak_gigabytes(processes: Sequence[psutil.Process]) -> float:
    """Returns `gigabytes` as it would be if every process were at its own peak at once. It needs Linux."""
    given_back = 0
    for process in processes:
        with suppress(FileNotFoundError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            kilobytes = {name: int(size) for name, size in re.findall(r"(VmHWM|VmRSS):\s*(\d+)", status)}
            given_back += 1024 * (kilobytes.get("VmHWM", 0) - kilobytes.get("VmRSS", 0))
    return gigabytes(processes) + given_back / 1e9


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """Returns the CPU time of the processes, with that of their children that have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def cpu_name() -> str:
    """Returns the CPU's name with its family and model, since a virtual machine's name may leave the generation out."""
    if platform.system() != "Linux":
        return platform.processor()
    facts = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M))
    return f"{facts.get('model name')} (family {facts.get('cpu family')}, model {facts.get('model')})"


def spread(values: Sequence[float]) -> list[float]:
    """Returns the least and the greatest of the values."""
    return [round(min(values), 2), round(max(values), 2)]


def show(result: Mapping[str, Any]) -> None:
    """Prints a result as a line of JSON."""
    click.echo(json.dumps({key: round(v, 3) if isinstance(v, float) else v for key, v in result.items()}))
