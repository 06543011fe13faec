"""What a sandbox's pod is given, and what Rollhouse may do in the cluster."""

import asyncio
import os
import re
import subprocess

import pytest
from kubernetes.aio.config import incluster_config

from runtime.sandbox.protocol import SandboxError
from tests.support.images import write_files
from tests.support.kubernetes.control_plane import NAMESPACE, PROGRAMS, ROOT

pytestmark = pytest.mark.ecosystem
ACCOUNT = "system:serviceaccount:rollhouse:rollhouse"


async def test_a_pod_has_requests_limits_and_a_deadline_but_no_token(opened, plane):
    async with opened(memory_mb=512, cpus=1, disk_mb=100) as sandbox:
        [spec] = [pod["spec"] for pod in plane.pods()]
        seen = await sandbox.run("env; find /run/secrets /var/run/secrets -type f")
    assert spec["containers"][0]["resources"] == {
        "requests": {"cpu": "250m", "memory": "512Mi", "ephemeral-storage": "100Mi"},
        "limits": {"cpu": "1", "memory": "768Mi", "ephemeral-storage": "200Mi"},
    }
    for container in spec["containers"] + spec["initContainers"]:
        assert [len(container["resources"][kind]) for kind in ("requests", "limits")] == [3, 3]
    assert spec["activeDeadlineSeconds"] == 6 * 3600
    # It is the API server that would have added a volume for the token.
    assert spec["volumes"] == [{"name": "rollhouse", "emptyDir": {}}]
    assert ("KUBERNETES" in seen.stdout, "token" in seen.stdout) == (False, False)


async def test_hidden_packages_are_left_out_of_a_mount(opened, tmp_path):
    site = "lib/python3.11/site-packages"
    write_files(tmp_path / "venv", {f"{site}/{name}": name for name in ("answer/fix.py", "answer.py", "other.py")})
    async with opened(mounts=[str(tmp_path / "venv")], hidden_packages=["answer"]) as sandbox:
        found = await sandbox.run(f"find {tmp_path}/venv -type f")
    assert found.stdout == f"{tmp_path}/venv/{site}/other.py\n"


def test_the_role_gives_only_what_is_used(plane):
    def rights(namespace):
        table = plane.kubectl("auth", "can-i", "--list", f"--as={ACCOUNT}", f"--namespace={namespace}")
        rows = re.findall(r"^(\S+) +\[\] +\[\] +\[(.*)\]$", table, re.MULTILINE)
        # Every account may ask who it is.
        return {resource: sorted(verbs.split()) for resource, verbs in rows if not resource.startswith("selfsubject")}

    assert rights(NAMESPACE) == {
        "pods": ["create", "delete", "get"],
        "pods/exec": ["create", "get"],
        "jobs.batch": ["create", "delete", "patch"],
        "networkpolicies.networking.k8s.io": ["list"],
    }
    assert rights("rollhouse") == {}


async def test_an_account_without_the_role_is_told_where_it_is(opened, configure, plane):
    plane.write_kubeconfig("roleless", plane.kubectl("create", "token", "default"))
    configure(kubeconfig=f"{plane.folder}/roleless")
    with pytest.raises(SandboxError, match=r"cannot list.*needs the Role in examples/kubernetes"):
        async with opened():
            pass


async def test_the_account_of_rollhouses_own_pod_serves(opened, configure, plane, tmp_path, monkeypatch):
    """The client's two fixed paths are moved, and the rest is as a kubelet leaves it."""
    (tmp_path / "token").write_text(plane.kubectl("create", "token", "rollhouse", "--namespace=rollhouse"))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(plane.folder / "tls.crt"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    configure(kubeconfig=None, in_cluster=True, accept_unenforced_network_policy=True)
    async with opened() as sandbox:
        assert (await sandbox.run("echo in")).stdout == "in\n"


async def test_the_guides_commands_make_a_kubeconfig_that_serves(opened, configure, plane, tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/how-to/kubernetes.md").read_text(), re.DOTALL)
    [commands] = [block for block in blocks if "create token" in block]
    variables = {"PATH": f"{PROGRAMS}:{os.defpath}", "KUBECONFIG": f"{plane.folder}/admin", "HOME": str(tmp_path)}
    await asyncio.to_thread(subprocess.run, ["sh", "-ec", commands], cwd=tmp_path, env=variables, check=True)
    made = tmp_path / "rollhouse.kubeconfig"
    admins_token = (plane.folder / "tokens.csv").read_text().partition(",")[0]
    assert (admins_token in made.read_text(), made.stat().st_mode & 0o077) == (False, 0)
    configure(kubeconfig=str(made), accept_unenforced_network_policy=True)
    async with opened() as sandbox:
        assert (await sandbox.run("echo in")).stdout == "in\n"
