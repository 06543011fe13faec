"""Runs the containers of a pod with Podman, and wires pods together, for the stand-in kubelet."""

import asyncio
import itertools
import json
import os
import shutil
import subprocess
from contextlib import contextmanager

from kubernetes.utils import parse_quantity

from runtime.sandbox.channel import readable
from runtime.sandbox.engines import find_engine

PODMAN = find_engine("podman")
USER_MAP = "0:200000:65536"
ROUTER = "10.99.0.1"
# More at once would only slow each other down.
PODMAN_TURNS = asyncio.Semaphore(4)


async def call(*command, stdin=""):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(*map(str, command), **pipes)
    out, errors = await process.communicate(stdin.encode())
    return subprocess.CompletedProcess(command, process.returncode, out.decode(), errors.decode())


async def podman(*arguments):
    async with PODMAN_TURNS:
        return await call(*PODMAN.command, *arguments)


class Network:
    """Routes between pods, in a network namespace that holds nothing else and leads nowhere."""

    def __init__(self, holder):
        self._enter = ["nsenter", f"--net=/proc/{holder}/ns/net"]
        self._numbers = itertools.count(256)

    def new_address(self):
        return "10.99.{}.{}".format(*divmod(next(self._numbers), 256))

    async def attach(self, pid, address, may_send):
        link = f"v{address}"
        outside = f"""
            link add {link} type veth peer name eth0 netns {pid}
            address add {ROUTER} peer {address} dev {link}
            link set {link} up
            {"" if may_send else f"rule add iif {link} blackhole"}
        """
        inside = f"""
            address add {address} peer {ROUTER} dev eth0
            link set eth0 up
            route add default via {ROUTER}
        """
        (await call(*self._enter, "ip", "-batch", "-", stdin=outside)).check_returncode()
        (await call("nsenter", f"--net=/proc/{pid}/ns/net", "ip", "-batch", "-", stdin=inside)).check_returncode()


@contextmanager
def pod_network():
    command = ["unshare", "--net", "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward && echo && read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield Network(holder.pid)


class Containers:
    """The containers of one pod. The first to start holds the namespaces, and the others join it."""

    def __init__(self, pod, folder, address):
        self._name = pod["metadata"]["name"]
        self._spec = pod["spec"]
        self._folder = folder / self._name
        self._started = []
        self.pids = {}
        self._folder.mkdir()
        for volume in self._spec["volumes"]:
            assert "emptyDir" in volume, f"The stand-in has no volumes like {volume}."
            (self._folder / volume["name"]).mkdir()
            (self._folder / volume["name"]).chmod(0o777)
        (self._folder / "hosts").write_text(f"127.0.0.1 localhost\n{address} {self._spec['hostname']}\n")

    async def run_init(self, container):
        return await podman(*self._run(container), "--rm", *self._own_namespaces(), *self._what(container))

    async def start(self, container):
        name = self._id(container["name"])
        first = f"container:{self._started[0]}" if self._started else None
        namespaces = [f"--network={first}"] if first else self._own_namespaces()
        if first and self._spec.get("hostUsers") is False:
            namespaces.append(f"--userns={first}")
        self._started.append(name)
        pid_file = self._folder / f"{name}.pid"
        options = ["--detach", f"--name={name}", f"--pidfile={pid_file}", *namespaces]
        done = await podman(*self._run(container), *options, *self._what(container))
        if done.returncode == 0:
            self.pids[container["name"]] = int(pid_file.read_text())
        return done

    async def wait(self, name):
        """Waits for a container to end, and returns its `terminated` state."""
        if os.path.exists(f"/proc/{self.pids[name]}"):  # noqa: ASYNC240, PTH110
            with os.fdopen(os.pidfd_open(self.pids[name]), "rb") as handle:
                await readable(handle.fileno())
        # Most pods are being deleted by now, and are then not asked about.
        await asyncio.sleep(0.3)
        code = await podman("wait", self._id(name))
        return {"exitCode": int(code.stdout or 137), "reason": "Error"}

    def exec_command(self, name, command):
        return [*PODMAN.command, "exec", "--interactive", self._id(name), *command]

    async def remove(self):
        if self._started:
            await podman("rm", "--force", "--time=0", "--depend", "--ignore", self._started[0])
        self._started = []
        shutil.rmtree(self._folder, ignore_errors=True)

    def _id(self, container):
        return f"{self._name}-{container}"

    def _own_namespaces(self):
        sysctls = [f"--sysctl={each['name']}={each['value']}" for each in self._spec["securityContext"]["sysctls"]]
        users = [f"--uidmap={USER_MAP}", f"--gidmap={USER_MAP}"] if self._spec.get("hostUsers") is False else []
        return ["--network=none", *sysctls, *users]

    def _run(self, container):
        security, limits = container["securityContext"], container["resources"]["limits"]
        memory = int(parse_quantity(limits["memory"]))
        options = [*PODMAN.run[len(PODMAN.command) :], "--pull=never", "--log-driver=none", "--pids-limit=4096"]
        options += [f"--memory={memory}", f"--memory-swap={memory}", f"--cpus={parse_quantity(limits['cpu']):.3f}"]
        options += [f"--user={security['runAsUser']}:{security['runAsGroup']}", f"--hostname={self._spec['hostname']}"]
        options += [f"--cap-{verb}={name}" for verb, names in security["capabilities"].items() for name in names]
        options += [] if security["allowPrivilegeEscalation"] else ["--security-opt=no-new-privileges"]
        options += ["--read-only", "--read-only-tmpfs=false"] if security.get("readOnlyRootFilesystem") else []
        options.append(f"--volume={self._folder}/hosts:/etc/hosts")
        for mount in container["volumeMounts"]:
            access = "ro" if mount.get("readOnly") else "rw"
            options.append(f"--volume={self._folder / mount['name']}:{mount['mountPath']}:{access}")
        return options

    def _what(self, container):
        program, *arguments = container["command"]
        return [f"--entrypoint={json.dumps([program])}", container["image"], *arguments]
