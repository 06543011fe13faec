"""The limits that the back end leaves to the supervisor. None stands for one that the back end enforces itself."""

from __future__ import annotations

import os
import resource
import signal
import time
from contextlib import suppress

from . import files, processes

INTERVAL = 0.05
# An empty file takes no room in a tmpfs, but about this much of the kernel's memory.
INODE_BYTES = 1024
# Where a container sees the kernel's count of kills for memory, under cgroups v2 and v1.
CGROUP_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


class Limits:
    """Holds a sandbox's commands to their limits, by rlimits and by watching their memory and disk."""

    def __init__(
        self, file_size: int | None = None, count: int | None = None, memory: int | None = None, disk: int | None = None
    ) -> None:
        self._per_process = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: file_size, resource.RLIMIT_NPROC: count}
        self._memory = memory
        self._memory_kills = 0
        self._disk = DiskWatch(disk) if disk else None
        # Only a container has a cgroup of its own, and a disk to watch. bubblewrap keeps its files in memory.
        self._is_container = bool(disk)
        self._due = 0.0

    def apply(self) -> None:
        """Sets the limits on the calling process and its descendants."""
        # Short of memory, the kernel is to end a command: not the supervisor, and not the trainer.
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
        for kind, wanted in self._per_process.items():
            if wanted is not None:
                hard = resource.getrlimit(kind)[1]
                value = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
                resource.setrlimit(kind, (value, value))

    def memory_kills(self) -> int:
        """Counts the processes that have been killed for memory, here or by a container's cgroup."""
        return self._memory_kills + (_cgroup_kills() if self._is_container else 0)

    def watch(self) -> None:
        """Ends processes if the sandbox is over its memory or disk. It does nothing if it has just looked."""
        if time.monotonic() < self._due:
            return
        if self._memory:
            held_by_files = 0 if self._is_container else INODE_BYTES * _inodes()
            self._memory_kills += _hold_memory(self._memory - held_by_files)
        if self._disk and self._disk.is_exceeded():
            processes.end_all()
        self._due = time.monotonic() + INTERVAL / 2


def _cgroup_kills() -> int:
    for path in CGROUP_EVENTS:
        with suppress(OSError), open(path) as lines:
            return sum(int(line.split()[1]) for line in lines if line.startswith("oom_kill "))
    return 0


def _hold_memory(limit: int) -> int:
    """Ends the largest processes, as the kernel would, and counts them.

    A limit on address space would stop ASan, Java and Chromium.
    """
    resident = {pid: _resident(pid) for pid in processes.others()}
    if sum(resident.values()) <= limit:
        return 0
    # Slower, but pages that forked processes share count only once.
    shares = {
        pid: _bytes(f"/proc/{pid}/smaps_rollup", (b"Pss_Anon:", b"Pss_Shmem:")) or size
        for pid, size in resident.items()
    }
    while shares and sum(shares.values()) > limit:
        largest = max(shares, key=shares.__getitem__)
        del shares[largest]
        with suppress(ProcessLookupError):
            os.kill(largest, signal.SIGKILL)
    return len(resident) - len(shares)


def _inodes() -> int:
    return sum(disk.f_files - disk.f_ffree for disk in map(os.statvfs, ("/", "/dev/shm")))


def _resident(pid: int) -> int:
    # A process whose first thread has exited shows its memory only under the others.
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            if size := _bytes(f"/proc/{pid}/task/{thread}/status", (b"RssAnon:", b"RssShmem:", b"VmSwap:")):
                return size
    return 0


def _bytes(path: str, fields: tuple[bytes, ...]) -> int:
    try:
        with open(path, "rb") as lines:
            return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(fields))
    except OSError:
        return 0


class DiskWatch:
    """Tells when a container has written more than its limit.

    A container writes to a disk that it shares. Its own files are added up only when that disk has filled enough.
    """

    def __init__(self, limit: int) -> None:
        self._limit = self._allowance = limit
        self._written = 0
        self._due = 0.0
        # A file's clock is coarser than this one.
        self._since = time.time() - 0.02
        self._free = self._free_now()

    def is_exceeded(self) -> bool:
        """Says whether the container's files are over the limit, and have grown since they were last counted."""
        before = self._free
        self._free = self._free_now()
        self._allowance -= max(0, before - self._free)
        began = time.monotonic()
        if self._allowance >= 0 or began < self._due:
            return False
        earlier = self._written
        found = files.walk("/", strict=False)
        self._written = sum(status.st_blocks * 512 for _, status in found if status.st_ctime >= self._since)
        self._allowance = max(self._limit - self._written, self._limit // 16)
        # On a busy disk and a large image, counting must not become all that the supervisor does.
        self._due = began + 10 * (time.monotonic() - began)
        # Only growth is punished, so that a command can still make room.
        return self._written > max(self._limit, earlier)

    @staticmethod
    def _free_now() -> int:
        disk = os.statvfs("/")
        return disk.f_bfree * disk.f_frsize
