"""Code from a laptop: who may send it, what is sent, and what the server takes."""

import json
import shutil
import subprocess
from base64 import b64encode
from importlib import import_module
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner

from apps.accounts.models import Change
from apps.accounts.services import change_user, create_token, local_admin
from apps.runs.models import Checkpoint, Run
from apps.runs.services.attempts import claim_next_run
from apps.runs.services.code import code_store
from controlplane.cli import main, remote
from rollhouse import code_upload
from rollhouse.source_files import files_to_send
from runtime.storage.checkpoints import Component, Manifest
from runtime.storage.code_snapshot import Snapshot
from tests.apps.test_hacks import store
from tests.support.jobs import work
from tests.support.pages import Page
from tests.support.run_form import RunForm

REWARD = "def score(reply):\n    return 1.0\n"
SPEC = """
model: builtin:tiny-moe
sources: [{name: sums, data: {builtin: tiny-sums}, environment: {reward: 'reward.py:score'}}]
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def upload(api, files):
    encoded = {name: b64encode(text.encode()).decode() for name, text in files.items()}
    return api.post("/api/v1/code/", {"name": "mine", "files": encoded})


def stored():
    return list(Path(code_store()).glob("*"))


@pytest.fixture
def allow(operator):
    return lambda may=True: change_user(local_admin(), operator, may_upload_code=may)


@pytest.fixture
def rollhouse(operator, client, monkeypatch):
    """The command line as the operator, with Django's test client in place of the network."""

    def answer(_, request):
        headers = {"Authorization": request.headers["Authorization"]}
        path = request.url.raw_path.decode()
        reply = client.generic(request.method, path, request.read(), "application/json", headers=headers)
        return httpx.Response(reply.status_code, content=reply.content)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
    monkeypatch.setenv("ROLLHOUSE_URL", "http://testserver")
    monkeypatch.setenv("ROLLHOUSE_TOKEN", create_token(operator, "laptop")[1])
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_no_one_may_upload_until_an_admin_says_so(api, api_as, operator, make_user):
    admin, viewer = api_as(local_admin()), make_user("viewer")
    files = {"reward.py": REWARD}
    assert [upload(who, files).status_code for who in (api, admin)] == [403, 403]
    assert api.patch(f"/api/v1/users/{operator.pk}/", {"may_upload_code": True}).status_code == 403
    for user in (operator, viewer):
        assert admin.patch(f"/api/v1/users/{user.pk}/", {"may_upload_code": True}).json()["may_upload_code"]
    assert (upload(api_as(viewer), files).status_code, stored()) == (403, [])
    digest = upload(api, files).json()["hash"]
    admin.patch(f"/api/v1/users/{operator.pk}/", {"may_upload_code": False})
    assert "--allow-code" in upload(api, files).json()["detail"]
    assert [str(change) for change in Change.objects.filter(action__contains="code").order_by("id")] == [
        "admin gave the right to upload code to the-operator",
        "admin gave the right to upload code to the-viewer",
        f"the-operator uploaded the code mine, as the snapshot {digest}",
        "admin took the right to upload code from the-operator",
    ]


def test_an_admin_gives_the_right_on_the_users_page_even_to_the_local_admin(operator):
    for user in (operator, local_admin()):
        page = Page(local_admin(), f"/users/{user.pk}")
        page.fill("user-uploads", ["May upload code"])
        assert "Saved." in page.click("save-user")
        user.refresh_from_db()
        assert user.may_upload_code


@pytest.mark.parametrize(
    "path",
    [
        "../out.py",
        "a/../../out.py",
        "/tmp/out.py",
        "a//b.py",
        "a\\b.py",
        "",
        "a/",
        ".env",
        "a\0.py",
        "x" * 256,
        "ok.py/a",
    ],
)
def test_a_path_that_is_no_plain_file_inside_the_project_is_refused(api, allow, path):
    allow()
    assert (upload(api, {"ok.py": "", path: "x"}).status_code, stored()) == (400, [])


@pytest.mark.parametrize("files", [{}, {"a.py": "not base64!"}, {"a.py": 5}, {"a.py": None}, ["a.py"]])
def test_a_malformed_upload_is_refused(api, allow, files):
    allow()
    assert api.post("/api/v1/code/", {"name": "mine", "files": files}).status_code == 400


def test_an_upload_is_bounded(api, allow, monkeypatch):
    allow()
    assert "5,001 files" in upload(api, {f"{n}.py": "" for n in range(5001)}).json()["detail"]
    monkeypatch.setattr(code_upload, "MOST_BYTES", 100)
    assert (upload(api, {"a.py": "x" * 60, "b.py": "y" * 60}).status_code, stored()) == (400, [])


@pytest.mark.parametrize("repository", [None, ".", ".."])
def test_secrets_and_ignored_files_are_withheld(tmp_path, repository):
    sent = ["data/kept.log", "pkg/secrets.py", "prompts/a b.txt", "reward.py"]
    private = [
        "credentials.json",
        "id_rsa",
        "keys/server.pem",
        "local_config.py",
        "out/a.txt",
        "pkg/own.py",
        "prod.env",
    ]
    project = write(tmp_path / "work/mine", dict.fromkeys([*sent, *private, "run.log", ".env", ".aws/config"], "x"))
    write(project, {".gitignore": "local_config.py\r\nout/\n*.log\n!kept.log\n", "pkg/.gitignore": "/own.py"})
    (project / "settings.txt").symlink_to(".env")
    (project / "alias.py").symlink_to("local_config.py")
    (project / "far.py").symlink_to(write(tmp_path, {"far.py": "x"}) / "far.py")
    if repository:
        subprocess.run(["git", "init", "--quiet", project / repository], check=True)
        write(project / repository, {".git/info/exclude": "notes.md"})
        write(project, {"notes.md": "x"})
        private.append("notes.md")
    names, withheld = files_to_send(project)
    assert (names, sorted(withheld)) == (sent, sorted([*private, "run.log", "settings.txt", "alias.py"]))


def test_runs_start_uploads_the_code_and_the_run_can_be_forked_and_duplicated(rollhouse, allow, operator, tmp_path):
    files = {"run.yaml": SPEC, "reward.py": REWARD}
    project = write(tmp_path / "mine", files | {".env": "KEY=1", ".gitignore": "local.py", "local.py": "KEY = 1"})
    refused = rollhouse("runs", "start", project / "run.yaml")
    assert (refused.exit_code, remote.OR_UPLOAD in refused.stderr, stored()) == (1, True, [])

    allow()
    started = rollhouse("runs", "start", project / "run.yaml")
    assert "Not sent, as ignored by Git or named like a secret: local.py" in started.stderr
    run = Run.objects.get(pk=started.stdout)
    first = run.spec["code"]["hash"]
    assert Snapshot.load(code_store(), first).files == {name: text.encode() for name, text in files.items()}
    assert str(tmp_path) not in json.dumps(run.spec)
    assert RunForm(operator, f"duplicate={run.pk}").start().spec["code"]["hash"] == first

    run.checkpoint_store.commit(Manifest(step=1, spec=run.spec, components={"model": Component()}))
    Checkpoint.objects.create(run=run, step=1, size=0)
    write(project, {"reward.py": REWARD.replace("1.0", "0.5")})
    assert "Send it with --code DIR" in rollhouse("runs", "fork", run.pk, "--new-code").stderr
    fork = Run.objects.get(pk=rollhouse("runs", "fork", run.pk, "--code", project).stdout)
    assert b"0.5" in Snapshot.load(code_store(), fork.spec["code"]["hash"]).files["reward.py"]


@pytest.mark.slow
def test_a_regrade_takes_the_runs_own_upload_or_a_newer_one(rollhouse, allow, tmp_path, monkeypatch):
    allow()
    project = write(tmp_path / "mine", {"run.yaml": SPEC, "reward.py": REWARD})
    run = Run.objects.get(pk=rollhouse("runs", "start", project / "run.yaml").stdout)
    claim_next_run()
    store(run, 1, "ls")
    write(project, {"reward.py": REWARD.replace("1.0", "0.25")})
    monkeypatch.setattr(import_module("controlplane.cli.runs"), "wait_for_job", lambda api, job: work().result)
    assert "give --code DIR" in rollhouse("runs", "regrade", run.pk).stderr
    assert rollhouse("runs", "regrade", run.pk, "--code", project).exit_code == 0
    digests = [job.request.spec.code.hash for job in run.jobs.filter(status="finished").order_by("id")]
    assert digests == [run.spec["code"]["hash"], Snapshot.of(project).digest]


@pytest.mark.slow
def test_a_job_runs_the_uploaded_code(rollhouse, allow, operator, tmp_path):
    allow()
    files = {"run.yaml": SPEC, "reward.py": "from pkg.marks import MARK\n" + REWARD.replace("1.0", "MARK")}
    project = write(tmp_path / "mine", files | {"pkg/marks.py": "MARK = 0.75"})
    run = int(rollhouse("runs", "start", project / "run.yaml").stdout)
    shutil.rmtree(project)
    assert "it scores 0.75" in RunForm(operator, f"duplicate={run}").check()
