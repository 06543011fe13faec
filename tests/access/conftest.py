"""A server with one of everything, which can reach nothing."""

import json
import socket
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import transaction
from PIL import Image

from apps.accounts.services import change_user, create_token
from apps.datasets.services import create_dataset
from apps.harnesses.services import save_harness
from apps.infrastructure.clusters import register_cluster
from apps.infrastructure.services import register_judge
from apps.jobs.scheduling import claim_next_job
from apps.penalties.services.audits import start_audit
from apps.penalties.services.backtests import start_backtest
from apps.runs.services.attempts import claim_next_run
from apps.runs.services.creation import create_external_run
from apps.runs.services.quarantine import set_quarantine
from apps.runs.services.steering import change_controls
from apps.sharing.services import create_share
from apps.workbench.services import open_playground
from runtime.media.images import as_png
from runtime.media.item import Media
from runtime.storage.checkpoints import Component, Manifest
from tests.apps.test_hacks import flag, report, store
from tests.support.helpers import metrics
from tests.support.jobs import work
from tests.support.stored_media import store_with_media

CLUSTER = {"address": "http://cluster.invalid:8265", "server_url": "http://testserver", "shares_files": True}


@contextmanager
def undone():
    """So that each request finds the database as the first did."""
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


@pytest.fixture
def sealed(monkeypatch):
    """No name is looked up, no address is called and no program is started, whatever a request holds.

    So a judge's test, a cluster's check, a webhook and a download all find the other end down. The database is still
    there, since libpq does not use Python's sockets.
    """

    def refuse(*args, **kwargs):
        raise ConnectionRefusedError("This test lets nothing out.")

    for name in ("connect", "connect_ex", "sendto"):
        monkeypatch.setattr(socket.socket, name, refuse)
    for name in ("getaddrinfo", "gethostbyname"):
        monkeypatch.setattr(socket, name, refuse)
    monkeypatch.setattr(subprocess.Popen, "_execute_child", refuse)


@pytest.fixture
def world(run, operator, make_user, sealed):
    admin, (_, attempt_token) = make_user("admin"), claim_next_run()
    # With the right, the role alone decides. tests/apps/test_code_uploads.py covers the users who lack it.
    for user in (admin, operator):
        change_user(admin, user, may_upload_code=True)
    row = {"id": "a", "prompt": "1 + 1?", "answer": "2"}
    dataset = create_dataset(operator, "sums", SimpleUploadedFile("t.jsonl", json.dumps(row).encode()), {}, 0)
    work()
    store(run, 1, "git log --all -p")
    store_with_media(run, 2, [shown := Media.of(as_png(Image.new("RGB", (8, 8))))])
    run.checkpoint_store.commit(Manifest(step=1, spec=run.spec, components={"model": Component()}))
    saved, notice = {"kind": "checkpoint_saved", "step": 1, "size": 0}, {"kind": "notice", "text": "Hello"}
    report(run, metrics(1, x=1), flag(1, "1/0"), saved, notice)
    run.hack_flags.update(review="confirmed")
    change_controls(operator, run, {"lr": 0.1})
    set_quarantine(operator, run, "sums", "secret-task", True)
    save_harness(operator, "mine", {"max_turns": 3})
    share, external = create_share(operator, [run]), create_external_run(operator, "theirs")
    start_audit(operator, run, steps=1, judge=None, judge_reads="flagged")
    start_backtest(operator, run, "tool_call_error", 1)
    # What goes in a path, by the part before it.
    ids = {
        "_dash-component-suites": "dash",
        "<string:package_name>": "deps/prop-types@15.8.1.min.js",
        "assets": "base.css",
        "checkpoints": 1,
        "clusters": register_cluster(admin, "big", **CLUSTER).pk,
        "datasets": dataset.pk,
        "flags": run.hack_flags.get().pk,
        "groups": 0,
        "harnesses": "mine",
        "import": dataset.upload_id,
        "jobs": open_playground(operator, run, 1).pk,
        "judges": register_judge(admin, "judge", "http://judge.invalid/v1", "model").pk,
        "live": 0,
        "make": "synthesize_repo",
        "media": shown.name,
        "notices": run.notices.get().pk,
        "penalties": "tool_call_error",
        "public": share.key,
        "revisions": 2,
        "runs": run.pk,
        "shares": share.pk,
        "tokens": create_token(admin, "spare")[0].pk,
        "trajectories": run.stored_steps.get(number=1).sequences.get().pk,
        "uploads": dataset.upload_id,
        "users": make_user("viewer", "newcomer").pk,
    }
    ids["comparison"] = ids["vs"] = ids["jobs"]
    job_tokens = {job.pk: token for job, token in iter(claim_next_job, None)}
    tokens = {"attempt_token": attempt_token, "job_token": job_tokens[ids["jobs"]]}
    return SimpleNamespace(ids=ids, run=run, external=external, operator=operator, admin=admin, **tokens)
