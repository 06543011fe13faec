"""Starts etcd and Kubernetes' own API server, controller manager and scheduler, with a stand-in for the kubelet."""

import asyncio
import json
import secrets
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[3]
PROGRAMS = ROOT / ".venv-ecosystem/kubernetes/bin"
NAMESPACE = "rollhouse-sandboxes"
# The one that watches nodes is left out, since the stand-in sends no heartbeats.
CONTROLLERS = "job,ttl-after-finished,garbagecollector,resourcequota,serviceaccount"


def wait_until(condition, seconds=120):
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.5)
    return result


async def eventually(condition, seconds=120):
    """Does the same, and lets the event loop run meanwhile."""
    return await asyncio.to_thread(wait_until, condition, seconds)


@dataclass
class ControlPlane:
    folder: Path
    port: int

    @property
    def unenforced(self):
        """While this file exists, new pods are not held to the network policies."""
        return self.folder / "unenforced"

    def kubectl(self, *arguments, stdin=None, check=True):
        """Runs kubectl as the cluster's admin, and returns what it printed."""
        options = [f"--kubeconfig={self.folder}/admin", f"--cache-dir={self.folder}/cache"]
        done = subprocess.run(
            [PROGRAMS / "kubectl", *options, *arguments], input=stdin, env={}, capture_output=True, text=True
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def objects(self, kind):
        return json.loads(self.kubectl("get", kind, "--output=json"))["items"]

    def pods(self):
        """The pods that are not being deleted."""
        return [pod for pod in self.objects("pods") if "deletionTimestamp" not in pod["metadata"]]

    @contextmanager
    def changed(self, *arguments):
        """Runs a kubectl command that changes something of the shipped manifest, which is put back afterwards."""
        self.kubectl(*arguments)
        try:
            yield
        finally:
            self.apply_manifest()

    def apply_manifest(self):
        self.kubectl("apply", f"--filename={ROOT}/examples/kubernetes/sandboxes.yaml", "--namespace=")

    def write_kubeconfig(self, name, token):
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": f"{self.folder}/tls.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name, "namespace": NAMESPACE}}],
            "current-context": "test",
        }
        (self.folder / name).write_text(json.dumps(config))


@contextmanager
def control_plane(folder):
    """Yields a cluster with the shipped manifest applied. The kubeconfig `rollhouse` has only the shipped Role."""
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "Run this under scripts/without-network.sh, as `make test-ecosystem` does."
    port, etcd_port, peer_port = _free_ports(3)
    plane = ControlPlane(folder, port)
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    plane.write_kubeconfig("admin", token)
    certificate = "req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *certificate.split(), *names], cwd=folder, check=True, capture_output=True)
    with ExitStack() as stack:

        def start(name, options):
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            process = subprocess.Popen([PROGRAMS / name, *options.split()], cwd=folder, env={}, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)

        etcd = f"http://127.0.0.1:{etcd_port}"
        start(
            "etcd",
            f"""--unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd}
            --listen-peer-urls=http://127.0.0.1:{peer_port}""",
        )
        # Its cache of watches needs a newer etcd than conda-forge has.
        start(
            "kube-apiserver",
            f"""--etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={port} --advertise-address=127.0.0.1
            --watch-cache=false --endpoint-reconciler-type=none --service-cluster-ip-range=10.98.0.0/24
            --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv
            --authorization-mode=RBAC --service-account-issuer=test
            --service-account-key-file=tls.key --service-account-signing-key-file=tls.key""",
        )
        wait_until(lambda: plane.kubectl("get", "--raw=/readyz", check=False) == "ok", seconds=300)
        common = "--kubeconfig=admin --leader-elect=false --secure-port=0"
        start("kube-controller-manager", f"{common} --controllers={CONTROLLERS} --flex-volume-plugin-dir=plugins")
        start("kube-scheduler", common)
        plane.apply_manifest()
        plane.write_kubeconfig(
            "rollhouse", plane.kubectl("create", "token", "rollhouse", "-n=rollhouse", "--duration=9h")
        )
        kubelet = subprocess.Popen([sys.executable, "-m", "tests.support.kubernetes.kubelet", folder], cwd=ROOT)
        stack.enter_context(kubelet)
        stack.callback(kubelet.terminate)
        wait_until(lambda: plane.objects("nodes") and plane.objects("serviceaccounts"))
        wait_until(lambda: plane.objects("quota")[0].get("status"))
        yield plane


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
