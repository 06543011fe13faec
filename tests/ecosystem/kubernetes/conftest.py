"""A cluster for the tests in this folder. scripts/ecosystem/kubernetes.sh installs its programs."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from runtime.sandbox.opening import open_sandbox
from runtime.spec.sources import EnvironmentSpec
from tests.support.images import local_image
from tests.support.kubernetes.control_plane import control_plane, wait_until


@pytest.fixture(scope="package")
def image(tmp_path_factory):
    """A task's image, which has no Python."""
    with local_image(tmp_path_factory.mktemp("image")) as name:
        yield name


@pytest.fixture(scope="package")
def python_image(tmp_path_factory):
    """Stands for `python:3.12-slim`, with the system's Python."""
    python = Path("/usr/bin/python3")
    library = Path(subprocess.check_output([python, "-c", "import os; print(os.__file__)"], text=True)).parent
    copies = {"usr/bin/python3": python, "etc/nsswitch.conf": "/etc/nsswitch.conf"}
    copies |= {f"bin/{name}": shutil.which(name) for name in ("awk", "cp")}
    copies |= {str(path): path for path in library.iterdir() if not path.name.startswith(("config-", "test"))}
    files = {"bin/python3": '#!/bin/sh\nexec /usr/bin/python3 "$@"\n'}
    binaries = [python, copies["bin/awk"], copies["bin/cp"], *library.glob("lib-dynload/*.so")]
    with local_image(tmp_path_factory.mktemp("python"), files, copies, binaries) as name:
        yield name


@pytest.fixture(scope="package")
def plane(tmp_path_factory, image, python_image):
    with control_plane(tmp_path_factory.mktemp("cluster")) as plane:
        yield plane


@pytest.fixture(autouse=True)
def leaves_nothing(plane):
    """Checks that a test leaves no pod behind."""
    yield
    wait_until(lambda: not plane.objects("pods"))


@pytest.fixture
def configure(plane, python_image, tmp_path_factory, monkeypatch):
    """Writes the admin's settings."""
    path = tmp_path_factory.mktemp("settings") / "kubernetes.yaml"
    monkeypatch.setenv("ROLLHOUSE_KUBERNETES", str(path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def write(**chosen):
        usual = {"kubeconfig": f"{plane.folder}/rollhouse", "python_image": python_image, "start_seconds": 180}
        path.write_text(json.dumps(usual | chosen))

    write()
    return write


@pytest.fixture
def opened(configure, image):
    """Opens a sandbox with these settings."""

    def open_one(image=image, warm_pods=0, **limits):
        sandbox = {"kind": "kubernetes", "options": {"warm_pods": warm_pods}} | limits
        return open_sandbox(EnvironmentSpec(sandbox=sandbox), image=image)

    return open_one
