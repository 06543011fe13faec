"""A real `rollhouse up`, in a home of its own. The benchmarks use it too."""

import os
import pwd
import re
import shlex
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import httpx
import psutil

ROOT = Path(__file__).parents[2]
ROLLHOUSE = str(Path(sys.executable).with_name("rollhouse"))


def wait_for(condition, what, seconds=180, every=0.2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(every)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def clean_environment(home):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("ROLLHOUSE_", "DJANGO_"))}
    kept.pop("DATABASE_URL", None)
    about_the_machine = {
        name: os.environ[name] for name in ("ROLLHOUSE_POSTGRES_BIN", "ROLLHOUSE_THREADS") if name in os.environ
    }
    return kept | about_the_machine | {"ROLLHOUSE_HOME": str(home)}


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Stack:
    def __init__(self, user=None, options=()):
        """`user` is an account to run as, which only root can ask for."""
        self.folder = Path(mkdtemp(prefix="rollhouse-test-", dir="/tmp"))
        self.home = self.folder / "home"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = clean_environment(self.home)
        self.process = self.api = self.link = None
        self._prefix, self.options = [], options
        self._seen = set()
        if user:
            account = pwd.getpwnam(user)
            os.chown(self.folder, account.pw_uid, account.pw_gid)
            self.environment |= {"HOME": str(self.folder), "USER": user}
            self._prefix = as_account(account, self.folder)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *error):
        self.processes()
        if self.process:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(60)
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if error and error[0]:
            for log in [*self.folder.glob("*.log"), *self.home.glob("logs/*"), *self.home.glob("runs/*/*/driver.log")]:
                print(f"--- {log}\n{log.read_text(errors='replace')[-3000:]}")
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        output = self.folder / "up.log"
        with output.open("w") as log:
            self.process = subprocess.Popen(
                [*self._prefix, ROLLHOUSE, "up", "--port", str(self.port), *map(str, self.options)],
                env=self.environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

        def link():
            assert self.process.poll() is None, output.read_text()
            return re.search(r"http\S+/sign-in/\S+", output.read_text())

        self.link = wait_for(link, "the sign-in link")[0]
        headers = {"Authorization": f"Bearer {self.command('token').stdout.strip()}"}
        self.api = httpx.Client(base_url=f"{self.url}/api/v1/", headers=headers, timeout=60, trust_env=False)
        return self

    def ctrl_c(self):
        """As a terminal does it: to the whole foreground process group."""
        self.processes()
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(120)

    def command(self, *arguments, check=True):
        command = [*self._prefix, ROLLHOUSE, *map(str, arguments)]
        result = subprocess.run(command, env=self.environment, cwd=self.folder, capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stderr
        return result

    def get(self, route, **params):
        return self.api.get(route, params=params).raise_for_status().json()

    def post(self, route, **body):
        return self.api.post(route, json=body).raise_for_status().json()

    def wait_for_run(self, run_id, condition, seconds=180, every=0.2):
        def reached():
            run = self.get(f"runs/{run_id}/")
            assert condition(run) or run["status"] != "failed", run["reason"]
            return condition(run) and run

        return wait_for(reached, f"run {run_id}", seconds, every)

    def processes(self):
        """Every live process that it has been seen to start, whoever its parent is now."""
        roots = list(self._seen)
        with suppress(OSError, ValueError, IndexError, psutil.NoSuchProcess):
            roots.append(psutil.Process(int((self.home / "postgres/postmaster.pid").read_text().split()[0])))
        if self.process and self.process.poll() is None:
            roots.append(psutil.Process(self.process.pid))
        children = {}
        for process in psutil.process_iter(["ppid"]):
            children.setdefault(process.info["ppid"], []).append(process)
        self._seen = set()
        while roots:
            if (process := roots.pop()) not in self._seen and is_alive(process):
                self._seen.add(process)
                roots += children.get(process.pid, [])
        return list(self._seen)

    def service(self, name):
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if name in child.cmdline():
                    return child
        return None

    def driver(self, run_id, attempt=1):
        return psutil.Process(int((self.home / f"runs/{run_id}/attempt-{attempt}/pid").read_text().split()[0]))


def as_account(account, scratch):
    """A command prefix that drops to `account`.

    Python or the checkout may lie in a folder such as /root, which is closed to others. No permission is changed:
    in a mount namespace of the command's own, that folder is replaced by one that holds just those parts.
    """
    needed = sorted({Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ROOT)})
    closed = {
        path: barrier
        for path in needed
        if (barrier := next((p for p in reversed(path.parents) if not p.stat().st_mode & stat.S_IXOTH), None))
    }
    steps = []
    for number, path in enumerate(closed):
        steps += [["mkdir", "-p", scratch / f"part-{number}"], ["mount", "--rbind", path, scratch / f"part-{number}"]]
    steps += [["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", barrier] for barrier in set(closed.values())]
    for number, path in enumerate(closed):
        steps += [["mkdir", "-p", path], ["mount", "--move", scratch / f"part-{number}", path]]
    script = "".join(f"{shlex.join(map(str, step))} && " for step in steps) + 'exec "$@"'
    namespace = ["unshare", "--mount", "--propagation", "private", "sh", "-c", script, "sh"] if closed else []
    return [*namespace, "setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"]
