"""What every back end must do."""

import asyncio
import os
import stat

import pytest

from runtime.sandbox.protocol import Completed

COUNT_SLEEPERS = "cat /proc/[0-9]*/comm 2>/dev/null | grep -cx sleep"


async def eventually(sandbox, command, wanted):
    async with asyncio.timeout(30):
        while (await sandbox.run(command)).stdout != wanted:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_commands_get_input_and_give_output_and_an_exit_code(opened):
    async with opened() as sandbox:
        done = await sandbox.run('cat; echo "$PWD $A" >/dev/stderr; exit 3', stdin=b"x" * 200_000, env={"A": "b c"})
        assert done == Completed(3, "x" * 200_000, "/workspace b c\n")
        assert await sandbox.run(r"cat; printf '\377'") == Completed(0, "\N{REPLACEMENT CHARACTER}", "")
        assert (await sandbox.run("kill -9 $$")).exit_code == 137
        assert (await sandbox.run("true", stdin=b"unread" * 100_000)).exit_code == 0
        for unusable in ("echo \0", "#" * 200_000):
            assert "Cannot start" in (await sandbox.run(unusable)).stderr
        together = await asyncio.gather(*(sandbox.run(f"echo {number}") for number in range(20)))
        assert [done.stdout for done in together] == [f"{number}\n" for number in range(20)]


async def test_files_and_background_processes_last_until_they_are_ended(opened):
    async with opened() as sandbox:
        await sandbox.run("mkdir -p /logs/verifier; mkfifo go; (cat go; echo late; echo lived >/logs/verifier/a) &")
        await sandbox.run("echo >go; setsid sleep 600 &")
        await eventually(sandbox, "cat /logs/verifier/a", "lived\n")
        await eventually(sandbox, COUNT_SLEEPERS, "1\n")
        await sandbox.end_processes()
        assert (await sandbox.run(COUNT_SLEEPERS)).stdout == "0\n"


async def test_a_command_ends_with_its_children_when_nobody_waits_for_it(opened):
    async with opened(timeout=0.1) as sandbox:
        assert (await sandbox.run("sleep 600")).exit_code is None
    async with opened() as sandbox:
        running = asyncio.create_task(sandbox.run("trap '' TERM; timeout 600 sleep 600 & sleep 600; true"))
        await eventually(sandbox, COUNT_SLEEPERS, "2\n")
        running.cancel()
        await eventually(sandbox, COUNT_SLEEPERS, "0\n")


async def test_a_service_is_spoken_to_while_it_runs(opened):
    async with opened() as sandbox:
        service = await sandbox.start("cat; echo bye >&2; exit 4")
        service.stdin.write(b"hello\n")
        assert await service.stdout.readline() == b"hello\n"
        service.stdin.close()
        assert (await service.wait(), await service.errors()) == (4, "bye\n")
        unfinished = await sandbox.start("sleep 600")
    assert await unfinished.wait() == 137


async def test_files_go_in_and_come_out(opened, tmp_path):
    (tmp_path / "in/empty").mkdir(parents=True)
    (tmp_path / "in/run.sh").write_text("echo ran")
    (tmp_path / "in/run.sh").chmod(0o755)
    async with opened(max_file_mb=1) as sandbox:
        await sandbox.upload(tmp_path / "in", "/testbed/a")
        await sandbox.write("/testbed/a/b/ü\n.bin", bytes(range(256)))
        await sandbox.write("/testbed/a/run.sh", b"echo again")
        assert (await sandbox.run("/testbed/a/run.sh; mkfifo /testbed/a/pipe")).stdout == "again\n"
        assert stat.S_ISDIR((await sandbox.list_files("/testbed/a"))["empty"].mode)
        await sandbox.download("/testbed/a", tmp_path / "out")
        assert sorted(os.listdir(tmp_path / "out")) == ["b", "run.sh"]  # noqa: PTH208
        assert (tmp_path / "out/b/ü\n.bin").read_bytes() == bytes(range(256))

        await sandbox.write("large", b"x" * (2**20 + 1))
        refused = {"no": "No such", "/testbed": "directory", "/testbed/a/pipe": "plain", "large": "max_file_mb"}
        for path, reason in (refused | {"/proc/self/status": "plain", "/dev/zero": "plain"}).items():
            with pytest.raises(OSError, match=reason):
                await sandbox.read(path)
        with pytest.raises(OSError, match="deep/"):
            await sandbox.write("deep/" * 1500, b"")
        await sandbox.run("chmod 0 /testbed/a/b")
        await sandbox.remove("/testbed/a", "absent")
        with pytest.raises(FileNotFoundError):
            await sandbox.download("/testbed/a", tmp_path / "out")


async def test_the_host_is_out_of_sight_even_through_links(opened, tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", "canary")
    monkeypatch.setenv("API_KEY", "canary")
    secret = tmp_path / "secret"
    secret.write_text("canary")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/uploaded").symlink_to(secret)
    async with opened() as sandbox:
        await sandbox.upload(tmp_path / "in", ".")
        seen = await sandbox.run(f"ln -s {secret} made; env; cat made uploaded {__file__}")
        assert "canary" not in seen.stdout
        for link in ("made", "uploaded"):
            with pytest.raises(FileNotFoundError):
                await sandbox.read(link)
            with pytest.raises(FileNotFoundError):
                await sandbox.write(link, b"changed")
        await sandbox.download(".", tmp_path / "out")
    assert (secret.read_text(), list((tmp_path / "out").iterdir())) == ("canary", [])


async def test_a_mount_is_read_only_and_hides_the_state_folder(opened, tmp_path, monkeypatch):
    shown = tmp_path / "shown"
    (shown / "state").mkdir(parents=True)
    (shown / "state/secret_key").write_text("canary")
    (shown / "data").write_text("rows")
    (shown / "data").chmod(0o666)
    monkeypatch.setenv("ROLLHOUSE_HOME", str(shown / "state"))
    async with opened(mounts=[str(shown)]) as sandbox:
        done = await sandbox.run(f"cd {shown}; cat data state/*; echo more >>data")
    assert (done.stdout, "Read-only" in done.stderr) == ("rows", True)


@pytest.fixture
def interfaces():
    """How many network interfaces a sandbox has: only its loopback."""
    return 1


async def test_only_bridges_cross_the_network(opened, interfaces, tmp_path_factory):
    async def shout(reader, writer):
        while line := await reader.readline():
            writer.write(line.upper())
        writer.close()

    path = tmp_path_factory.mktemp("socket") / "s"
    unix, tcp = await asyncio.start_unix_server(shout, path), await asyncio.start_server(shout, "127.0.0.1")
    talk = "exec 3<>/dev/tcp/127.0.0.1/{} && echo hi >&3 && head -n1 <&3".format
    async with unix, tcp, opened() as sandbox:
        assert "refused" in (await sandbox.run(talk(tcp.sockets[0].getsockname()[1]))).stderr
        assert (await sandbox.run("grep -c : /proc/net/dev")).stdout == f"{interfaces}\n"
        port = await sandbox.forward_to_host(path)
        assert (await sandbox.run(talk(port))).stdout == "HI\n"
        way_out = await sandbox.forward_to_sandbox(port)

        async def there_and_back(text):
            reader, writer = await asyncio.open_unix_connection(way_out)
            writer.write(text)
            writer.write_eof()
            answer = await reader.read()
            writer.close()
            return answer

        texts = [b"line %d\n" % number * 100 for number in range(30)]
        assert await asyncio.gather(*map(there_and_back, texts)) == [text.upper() for text in texts]


async def test_output_keeps_both_ends(opened):
    async with opened(max_output=100) as sandbox:
        output = (await sandbox.run("seq 100000")).stdout
        assert (await sandbox.run("head -c 100 /dev/zero")).stdout == "\0" * 100
    assert len(output) <= 100
    assert (output[:4], output[-7:], "bytes left out" in output) == ("1\n2\n", "100000\n", True)


async def test_memory_is_limited_for_all_processes_together(opened):
    # Each holds 20 MB until it is ended, since nothing reads what it writes.
    hold = "(head -c 20M /dev/zero | tail; echo $? >>ended) | sleep 600 &"
    async with opened(memory_mb=64) as sandbox:
        await sandbox.run(f"for each in 1 2 3 4 5; do {hold} done")
        await eventually(sandbox, "head -n1 ended", "137\n")


async def test_processes_are_limited(opened):
    async with opened(processes=16) as sandbox:
        done = await sandbox.run("exec sh -c 'for each in $(seq 40); do sleep 600 & echo; done'")
        assert 8 < len(done.stdout) <= 16
        await sandbox.end_processes()
        assert (await sandbox.run("echo ok | cat")).stdout == "ok\n"


async def test_disk_is_limited(opened):
    async with opened(disk_mb=2) as sandbox:
        assert (await sandbox.run("head -c 3M /dev/zero >one")).exit_code != 0
        many = "for each in $(seq 60); do head -c 1M /dev/zero >/tmp/$each || exit; sleep 0.05; done"
        assert (await sandbox.run(many)).exit_code not in (0, None)
        assert (await sandbox.run("rm -f one /tmp/*; echo room >one")).exit_code == 0


async def test_commands_cannot_break_the_supervisor(opened):
    async with opened() as sandbox:
        assert "inside.supervisor" in (await sandbox.run("cat /proc/1/cmdline")).stdout
        await sandbox.run("kill -INT 1; kill -STOP 1; kill -KILL 1")
        for attempt in ("prlimit --pid 1 --nofile=0:0", "cat /proc/1/environ"):
            assert (await sandbox.run(attempt)).exit_code == 1
        assert (await sandbox.run("ulimit -n 100 && rm -r /workspace")).exit_code == 0
        assert (await sandbox.run("echo alive")).stdout == "alive\n"
