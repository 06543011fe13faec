"""What the back end decides before it asks a cluster anything."""

import re
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from controlplane.cli import main
from runtime.errors import InputError
from runtime.launch.preflight import check_tasks
from runtime.sandbox.kubernetes.manifests import Shape
from runtime.sandbox.kubernetes.pod import mount_entries
from runtime.sandbox.kubernetes.settings import VARIABLE, ClusterSettings
from runtime.sandbox.opening import check_sandbox, resolve_image
from runtime.sandbox.protocol import SandboxError
from runtime.spec import parse_spec
from runtime.spec.sandbox import SandboxSpec
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.examples import example_tasks
from runtime.tasks.task import Task
from tests.support.images import write_files
from tests.support.run_form import RunForm

ROOT = Path(__file__).parents[4]
EXAMPLES = ROOT / "examples/kubernetes"


def spec(kind="terminal", **sandbox):
    return EnvironmentSpec(kind=kind, sandbox={"kind": "kubernetes"} | sandbox)


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "Set either kubeconfig or `in_cluster: true`"),
        ("{kubeconfig: /a, in_cluster: true}", "Set either"),
        ("kubeconfig: relative", "kubeconfig"),
        ("{kubeconfig: FOLDER/absent, namspace: a}", r"'namspace'.*namespace"),
        ("kubeconfig: FOLDER/absent", "cannot use .*/absent"),
        ("kubeconfig: FOLDER/broken", r"cannot read .*/broken as a kubeconfig"),
    ],
)
async def test_bad_settings_are_refused_and_no_secret_is_quoted(tmp_path, monkeypatch, text, problem):
    write_files(tmp_path, {"settings": text.replace("FOLDER", str(tmp_path)), "broken": "token: [canary"})
    monkeypatch.setenv(VARIABLE, str(tmp_path / "settings"))
    with pytest.raises(InputError, match=problem) as refused:
        await check_sandbox(spec())
    assert "canary" not in str(refused.value)


@pytest.mark.parametrize(("value", "problem"), [("", "no Kubernetes cluster is set up"), ("a.yaml", "absolute path")])
async def test_the_settings_must_be_named(monkeypatch, value, problem):
    monkeypatch.setenv(VARIABLE, value)
    with pytest.raises(InputError, match=problem):
        await check_sandbox(spec())


@pytest.mark.parametrize(
    ("environment", "columns", "problem"),
    [
        (spec(mounts=["python"]), {}, "Leave `python` out of the mounts"),
        (spec(mounts=[__file__]), {}, "only a folder can be copied"),
        (spec("unit-tests"), {}, "which runs unit-tests"),
        (spec(), {"build_files": [{"path": "Dockerfile", "content": "RlJPTSBh"}]}, "cannot build a Dockerfile"),
        (spec(), {"task_format": "harbor", "docker_image": "a"}, "which the Harbor task '1' goes by"),
        (spec(options={"image": "--rm"}), {}, "not the name of an image"),
    ],
)
async def test_what_a_pod_cannot_do_is_refused(environment, columns, problem):
    with pytest.raises(InputError, match=problem):
        await check_sandbox(environment, [Task("1", [], extra={"cwd": "/app"} | columns)])


def test_a_server_without_the_settings_accepts_a_spec_for_a_cluster_that_has_them():
    [source] = parse_spec(yaml.safe_load((EXAMPLES / "run.yaml").read_text())).sources
    check_tasks(source, example_tasks("leaky"))
    assert [resolve_image(spec(options={"image": "usual"}), named) for named in ("own", None)] == ["own", "usual"]


def test_mounts_are_copied_without_what_is_hidden_and_up_to_the_disks_limit(tmp_path):
    write_files(tmp_path, {"shown": "a", "private/large": "x" * 2**21})

    def entries(**more):
        return list(mount_entries(Shape.of("image", SandboxSpec(disk_mb=1), mounts=(str(tmp_path),), **more)))

    kept = entries(hidden=(f"{tmp_path}/private",))
    assert [(path, content) for path, _, content in kept] == [("/mounts/0", b""), ("/mounts/0/shown", b"a")]
    with pytest.raises(SandboxError, match=r"larger than sandbox\.disk_mb"):
        entries()


@pytest.mark.slow
def test_doctor_fails_only_for_a_cluster_that_was_asked_for(tmp_path, monkeypatch):
    assert "ok    Kubernetes: none" in CliRunner().invoke(main, ["doctor"]).stdout
    monkeypatch.setenv(VARIABLE, str(tmp_path / "absent"))
    assert "FAIL  Kubernetes: in the file that" in CliRunner().invoke(main, ["doctor"]).stdout


@pytest.mark.slow
def test_the_form_offers_the_kind_and_its_check_says_what_is_missing(operator):
    form = RunForm(operator).type({"model.name": "builtin:tiny-agent", "sources.0.tasks": "builtin:terminal"})
    form.type({"sources.0.environment.sandbox.kind": "kubernetes"})
    assert "kubernetes" in str(form.options("sources.0.environment.sandbox.kind"))
    assert "no Kubernetes cluster is set up" in form.check()


def test_the_guide_lists_every_setting():
    section = (ROOT / "docs/how-to/kubernetes.md").read_text().partition("## The admin's")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    assert set(re.findall(r"\w+", first_cells)) == set(ClusterSettings.model_fields)


def test_the_kuberay_example_has_valid_settings_and_the_pinned_ray():
    settings, cluster = yaml.safe_load_all((EXAMPLES / "raycluster.yaml").read_text())
    assert ClusterSettings.model_validate(yaml.safe_load(settings["data"]["kubernetes.yaml"])).in_cluster
    assert f"ray=={cluster['spec']['rayVersion']}" in (ROOT / "constraints.txt").read_text().splitlines()
