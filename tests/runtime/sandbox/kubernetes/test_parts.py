"""The warm pool, the tunnel, the excused wait, and the code that is sent to a pod."""

import asyncio
import subprocess
import sys
import time

import pytest

from runtime.rollout.activity import Activity
from runtime.sandbox.kubernetes import programs
from runtime.sandbox.kubernetes.admission import RateLimit
from runtime.sandbox.kubernetes.pool import WarmPool
from runtime.sandbox.kubernetes.tunnel import CHUNK_BYTES, CHUNKS_IN_FLIGHT, Tunnel, receive_block, send_block
from runtime.sandbox.protocol import SandboxError
from runtime.sandbox.waiting import excused_wait, extending
from tests.support.helpers import sample


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


async def test_the_pool_keeps_the_latest_shapes_and_deletes_what_nobody_took():
    started, deleted = [], []

    async def start(shape):
        if shape == "broken":
            raise SandboxError("no image")
        started.append(f"{shape}{len(started)}")
        return started[-1]

    async def delete(pod):
        deleted.append(pod)

    pool = WarmPool(start, delete, capacity=3)
    for shape, count in (("broken", 1), ("a", 2), ("a", 2), ("b", 2)):
        pool.fill(shape, count)
        await settle()
    assert (started, deleted) == (["a0", "a1", "b2", "b3"], ["a0"])
    assert [pool.take(shape) for shape in ("a", "a", "broken")] == ["a1", None, None]
    await pool.close()
    assert sorted(deleted) == ["a0", "b2", "b3"]


async def test_the_rate_limit_spaces_out_callers_that_come_together():
    limit, began = RateLimit(per_second=50), time.monotonic()
    await asyncio.gather(*(limit.wait() for _ in range(6)))
    assert time.monotonic() - began >= 0.099


async def test_only_an_excused_wait_pushes_a_rollouts_deadline_back():
    activity = Activity(sample())
    async with asyncio.timeout(100) as activity.deadline:
        due = activity.deadline.when()
        with extending(activity.extend_deadlines):
            with excused_wait():
                await asyncio.sleep(0.3)
            extended = activity.deadline.when()
            await asyncio.sleep(0.3)
        assert activity.deadline.when() == extended >= due + 0.3


async def test_a_connection_that_nobody_reads_holds_up_no_other_and_loses_nothing():
    accepted = asyncio.Queue()

    def sender(far):
        async def send(frame):
            # A stream keeps no boundaries.
            far().feed(frame[:5])
            far().feed(frame[5:])

        return send

    host = Tunnel(sender(lambda: relay))
    relay = Tunnel(sender(lambda: host), on_open=accepted.put_nowait)
    flood = bytes(range(256)) * (CHUNK_BYTES * CHUNKS_IN_FLIGHT // 32)
    with host.open() as slow, await accepted.get() as unread, host.open() as quick, await accepted.get() as read:
        flooding = asyncio.create_task(send_block(slow, flood))
        await asyncio.sleep(0.1)
        await send_block(quick, b"hello")
        assert (await receive_block(read), flooding.done()) == (b"hello", False)
        assert await receive_block(unread) == flood
        await host.close()
        with pytest.raises(ConnectionError):
            await receive_block(quick)
    await relay.close()


def test_the_relay_needs_only_the_standard_library(tmp_path):
    (tmp_path / "code.zip").write_bytes(programs.code_archive())
    code = f"import sys; sys.path.append('{tmp_path}/code.zip'); import runtime.sandbox.kubernetes.relay as r; print(r)"
    assert "code.zip" in subprocess.check_output([sys.executable, "-I", "-S", "-c", code], text=True)


@pytest.mark.parametrize("python", ["/usr/bin/python3", sys.executable], ids=["system", "own"])
def test_a_lent_python_has_all_that_the_supervisor_imports(tmp_path, python):
    _, *arguments, _ = programs.lending_command()
    subprocess.run([python, *arguments, tmp_path], check=True)
    (tmp_path / "code.zip").write_bytes(programs.code_archive())
    *command, _ = (word.replace(programs.OURS, str(tmp_path)) for word in programs.supervisor_command())
    code = f"""
import sys
sys.path.append("{tmp_path}/code.zip/runtime/sandbox")
import inside.supervisor
print(*(getattr(module, "__file__", "") for module in sys.modules.values()))
print(*(line.split()[-1] for line in open("/proc/self/maps") if ".so" in line))
"""
    used = subprocess.check_output([*command, code], env={}, text=True).split()
    assert f"{tmp_path}/code.zip/runtime/sandbox/inside/supervisor.py" in used
    assert [path for path in used if not path.startswith(str(tmp_path))] == []
