"""A stand-in for the kubelet and for the network plugin that it would call. Podman runs the containers.

The real kubelet sets three of the machine's kernel parameters, or else refuses to start. This one does only what a
sandbox's pod needs: it starts containers, reports their states, serves `exec`, and ends a deleted or overdue pod.
Of the network policies it enforces one case, a pod that may send nothing. It never pulls an image.
"""

import asyncio
import json
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.support.kubernetes.node import Containers, pod_network, podman

NODE = "stand-in"
ROOM = {"cpu": "1000", "memory": "1000Gi", "ephemeral-storage": "1000Gi", "pods": "250"}
MERGE = {"Content-Type": "application/strategic-merge-patch+json"}


class Kubelet:
    def __init__(self, api, network, folder, unenforced):
        self._api = api
        self._network = network
        self._folder = folder
        self._unenforced = unenforced
        self._containers = {}
        # For each pod that has been seen, the event that it is to end, and the task that runs it.
        self._pods = {}
        self._images = set()

    async def register(self, port):
        status = {
            "capacity": ROOM,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        await self._request("POST", "/api/v1/nodes", json={"metadata": {"name": NODE}, "status": status})
        await self._request("PATCH", f"/api/v1/nodes/{NODE}", json={"spec": {"taints": None}}, headers=MERGE)

    async def watch(self):
        try:
            while True:
                async with self._api.get(f"/api/v1/pods?watch=1&fieldSelector=spec.nodeName={NODE}") as events:
                    async for line in events.content:
                        self._notice(**json.loads(line))
        finally:
            for deleted, _ in self._pods.values():
                deleted.set()
            await asyncio.gather(*(task for _, task in self._pods.values()))

    async def serve_exec(self, request):
        containers = self._containers[request.match_info["pod"]]
        command = containers.exec_command(request.match_info["container"], request.query.getall("command"))
        stream = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await stream.prepare(request)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(*command, **pipes)

        async def copy_out(channel, pipe):
            while data := await pipe.read(32768):
                with suppress(ConnectionError):
                    await stream.send_bytes(channel + data)

        async def finish():
            await asyncio.gather(copy_out(b"\1", process.stdout), copy_out(b"\2", process.stderr), process.wait())
            await stream.close()

        finishing = asyncio.create_task(finish())
        with suppress(ConnectionError):
            async for message in stream:
                if message.type == aiohttp.WSMsgType.BINARY:
                    process.stdin.write(message.data[1:])
                    await process.stdin.drain()
        process.stdin.close()
        await finishing
        return stream

    def _notice(self, type, object):
        name = object["metadata"]["name"]
        if name not in self._pods:
            deleted = asyncio.Event()
            self._pods[name] = deleted, asyncio.create_task(self._keep(object, deleted))
        if type == "DELETED" or object["metadata"].get("deletionTimestamp"):
            self._pods[name][0].set()

    async def _keep(self, pod, deleted):
        address = self._network.new_address()
        containers = self._containers[pod["metadata"]["name"]] = Containers(pod, self._folder, address)
        running = asyncio.create_task(self._run(pod, containers, address, deleted))
        with suppress(TimeoutError):
            await asyncio.wait_for(deleted.wait(), pod["spec"]["activeDeadlineSeconds"])
        if not deleted.is_set():
            await self._report(pod, phase="Failed", reason="DeadlineExceeded")
        try:
            watchers = await running
        except Exception:
            await self._report(pod, phase="Failed", reason="StandInFailed", message=traceback.format_exc())
            watchers = []
        for watcher in watchers:
            watcher.cancel()
        await containers.remove()
        await deleted.wait()
        await self._request("DELETE", f"{_path(pod)}?gracePeriodSeconds=0")

    async def _run(self, pod, containers, address, deleted):
        """Starts a pod's containers, and returns the tasks that report their ends."""
        [init], others = pod["spec"]["initContainers"], pod["spec"]["containers"]
        for field, group in (("initContainerStatuses", [init]), ("containerStatuses", others)):
            states = [await self._missing_image(container) for container in group]
            if any(states):
                await self._report(pod, **{field: _statuses(group, [state or {"waiting": {}} for state in states])})
                return []
        if deleted.is_set():
            return []
        if (done := await containers.run_init(init)).returncode:
            await self._report(pod, phase="Failed", initContainerStatuses=_statuses([init], [_failed(done)]))
            return []
        states = []
        for container in others:
            if deleted.is_set():
                return []
            done = await containers.start(container)
            states.append(_failed(done) if done.returncode else {"running": {}})
        if len(containers.pids) == len(others):
            await self._network.attach(containers.pids[others[-1]["name"]], address, await self._may_send(pod))
        await self._report(pod, phase="Running", podIP=address, containerStatuses=_statuses(others, states))

        async def report_end(index, name):
            states[index] = {"terminated": await containers.wait(name)}
            await self._report(pod, containerStatuses=_statuses(others, states))

        return [asyncio.create_task(report_end(index, name)) for index, name in enumerate(containers.pids)]

    async def _missing_image(self, container):
        image = container["image"]
        if image in self._images or (await podman("image", "exists", image)).returncode == 0:
            self._images.add(image)
            return None
        reason = "ErrImageNeverPull" if container["imagePullPolicy"] == "Never" else "ErrImagePull"
        return {"waiting": {"reason": reason, "message": "the stand-in has no registry"}}

    async def _may_send(self, pod):
        path = f"/apis/networking.k8s.io/v1/namespaces/{pod['metadata']['namespace']}/networkpolicies"
        rules = [
            policy["spec"].get("egress")
            for policy in (await self._request("GET", path))["items"]
            if "Egress" in policy["spec"]["policyTypes"]
            and policy["spec"]["podSelector"].get("matchLabels", {}).items() <= pod["metadata"]["labels"].items()
        ]
        return self._unenforced.exists() or not rules or any(rules)

    async def _report(self, pod, **status):
        await self._request("PATCH", f"{_path(pod)}/status", json={"status": status}, headers=MERGE)

    async def _request(self, method, path, **options):
        async with self._api.request(method, path, **options) as response:
            assert response.ok or response.status == 404, await response.text()
            return await response.json()


def _path(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


def _failed(done):
    return {"terminated": {"exitCode": done.returncode, "reason": "Error", "message": done.stderr}}


def _statuses(containers, states):
    return [
        {"name": container["name"], "image": container["image"], "state": state}
        for container, state in zip(containers, states, strict=True)
    ]


async def main(folder):
    admin = json.loads((folder / "admin").read_text())
    api = aiohttp.ClientSession(
        admin["clusters"][0]["cluster"]["server"],
        headers={"Authorization": f"Bearer {admin['users'][0]['user']['token']}"},
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=folder / "tls.crt")),
        timeout=aiohttp.ClientTimeout(),
    )
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    with pod_network() as network, tempfile.TemporaryDirectory(prefix="pods-") as pods:
        # A pod's root is not the machine's.
        Path(pods).chmod(0o711)  # noqa: ASYNC240
        kubelet = Kubelet(api, network, Path(pods), folder / "unenforced")
        app = web.Application(handler_args={"max_line_size": 65536})
        app.router.add_get("/exec/{namespace}/{pod}/{container}", kubelet.serve_exec)
        runner = web.AppRunner(app)
        await runner.setup()
        listener = socket.create_server(("127.0.0.1", 0))
        await web.SockSite(runner, listener, ssl_context=tls).start()
        async with api:
            await kubelet.register(listener.getsockname()[1])
            watching = asyncio.create_task(kubelet.watch())
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, watching.cancel)
            with suppress(asyncio.CancelledError):
                await watching


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
