"""Runs on a cluster, as the scheduler sees them. Ray's side is a table here, and real in tests/e2e."""

import json
from pathlib import Path

import httpx
import pytest

from apps.infrastructure import clusters, ray_api
from apps.infrastructure.services import register_judge
from apps.runs.services import steering
from apps.runs.services.attempts import claim_next_run
from apps.runs.services.creation import start_run
from runtime import ray_job
from runtime.launch import supervising
from runtime.launch.handover import KEY_VARIABLE, Handover
from runtime.spec import load_preset
from tests.apps.test_runs import end, save_checkpoint
from workers import reconcile as scheduler
from workers import runs

LOG_AND_EXIT = """
import json, os
said = f"{os.environ['ROLLHOUSE_ATTEMPT_TOKEN'][:3]} {'sk-secret' in str(os.environ)}"
events = [{"kind": "metrics", "step": 1, "values": {"x": 1}}, {"kind": "ended", "outcome": "finished", "reason": said}]
with open("events.jsonl", "w") as log:
    log.writelines(json.dumps({"seq": seq, "time": 1, **event}) + "\\n" for seq, event in enumerate(events, 1))
"""


class Head:
    def __init__(self):
        self.jobs, self.output, self.is_down, self.drops_reply = {}, "", False, False

    @property
    def job(self):
        return list(self.jobs.values())[-1]

    @property
    def handover(self):
        return Handover(self.job["entrypoint"].split()[-1])

    def request(self, method, url, json=None, **_):
        request = httpx.Request(method, url)
        if self.is_down:
            raise httpx.ConnectError("No route to host")
        match method, request.url.path.strip("/").split("/")[1:]:
            case "POST", ["jobs"]:
                assert json["submission_id"] not in self.jobs
                self.jobs[json["submission_id"]] = body = json | {"status": "RUNNING"}
                if self.drops_reply:
                    raise httpx.ReadTimeout("timed out")
            case _, ["jobs", name, *_] if name not in self.jobs:
                return httpx.Response(404, text=f"Job {name} does not exist", request=request)
            case _, ["jobs", name, *verb]:
                body = self.jobs[name] | {"logs": self.output}
                self.jobs[name]["was_stopped"] = self.jobs[name].get("was_stopped") or verb == ["stop"]
            case _:
                body = {"ray_version": "2"}
        return httpx.Response(200, json=body, request=request)


@pytest.fixture
def head(monkeypatch):
    monkeypatch.setattr(ray_api.httpx, "request", (head := Head()).request)
    return head


@pytest.fixture
def admin(make_user):
    return make_user("admin")


@pytest.fixture
def cluster(admin, head):
    return clusters.register_cluster(admin, "big", address="http://localhost:8265", token="t0ken", shares_files=True)


@pytest.fixture
def run(operator, cluster):
    return start_run(operator, "a run", load_preset("smoke"), "big")


def after_a_round(run):
    scheduler.reconcile()
    run.refresh_from_db()
    return run.status


def test_secrets_reach_the_driver_unlisted_and_its_unsent_events_come_back(run, head, admin, monkeypatch, settings):
    register_judge(admin, "judge", "http://localhost/v1", "model", "sk-secret")
    monkeypatch.setattr(runs, "DRIVER", ["-c", LOG_AND_EXIT])
    assert after_a_round(run) == "starting"
    visible = json.dumps(head.jobs) + Path(head.handover.url, "orders").read_text()
    assert ("sk-secret" in visible, "ROLLHOUSE_ATTEMPT_TOKEN" in visible) == (False, False)
    monkeypatch.setattr(supervising, "_wait_for_server", lambda url: None)
    monkeypatch.setattr(ray_job.signal, "signal", lambda *_: None)
    assert ray_job.run_job(head.handover, head.job["runtime_env"]["env_vars"][KEY_VARIABLE]) == 0
    head.job["status"] = "SUCCEEDED"
    assert (after_a_round(run), run.step, run.reason) == ("finished", 1, "rha True")
    assert not Path(head.handover.url).exists()


def test_runs_on_a_cluster_neither_take_nor_wait_for_the_machine(run, head, operator):
    first, second = (start_run(operator, name, load_preset("smoke")) for name in "ab")
    last = start_run(operator, "c", load_preset("smoke"), "big")
    assert [claim[0].run for claim in iter(claim_next_run, None)] == [run, first, last]
    assert second.attempt is None


def test_a_cluster_that_cannot_be_reached_keeps_its_runs_as_they_are(run, head):
    head.is_down = True
    assert (after_a_round(run), run.attempt) == ("queued", None)
    assert "cannot be reached" in run.reason
    head.is_down, head.drops_reply = False, True
    assert after_a_round(run) == "starting"
    head.is_down = True
    assert [after_a_round(run) for _ in range(3)] == ["starting"] * 3
    assert run.log_lines.filter(level="warning").count() == 2
    head.is_down = False
    assert (after_a_round(run), run.reason, len(head.jobs), run.attempts.count()) == ("starting", "", 1, 1)


def test_a_job_that_never_arrived_loses_its_orders_and_is_made_again(run, head):
    after_a_round(run)
    lost = head.handover
    head.jobs.clear()
    assert (after_a_round(run), run.attempt.number, run.restarts) == ("starting", 2, 0)
    assert not Path(lost.url).exists()


def test_a_job_that_dies_is_restarted_but_not_one_that_is_set_up_wrongly(run, head, operator):
    after_a_round(run)
    head.job.update(status="FAILED", driver_exit_code=1)
    head.output = "MemoryError"
    assert (after_a_round(run), run.restarts, "MemoryError" in run.reason) == ("queued", 1, True)
    steering.resume_run(operator, run)
    after_a_round(run)
    head.job.update(status="FAILED", driver_exit_code=ray_job.MISCONFIGURED)
    head.output = "Running entrypoint\nThe cluster's head cannot read it."
    assert (after_a_round(run), run.reason) == ("failed", "The cluster's head cannot read it.")


def test_a_stop_that_is_ignored_kills_the_job_and_shows_only_when_it_is_gone(run, head, operator, monkeypatch):
    after_a_round(run)
    steering.stop_run(operator, run)
    assert (after_a_round(run), head.job["was_stopped"]) == ("stopping", False)
    monkeypatch.setattr(runs, "overdue", lambda attempt: "It is late.")
    assert (after_a_round(run), head.job["was_stopped"]) == ("stopping", True)
    head.job["status"] = "STOPPED"
    assert after_a_round(run) == "stopped"


def test_a_cluster_that_is_gone_is_written_off_and_its_run_moved(run, head, cluster, api_as, admin):
    api, route = api_as(admin), f"/api/v1/clusters/{cluster.pk}/"
    after_a_round(run)
    assert api.post(f"{route}write-off/").status_code == 409
    head.is_down = True
    assert "Runs are live" in api.patch(route, {"address": "http://localhost:1", "token": "t"}).json()["detail"]
    assert api.post(f"/api/v1/runs/{run.pk}/move/", {"cluster": "local"}).status_code == 409
    assert api.post(f"{route}write-off/").status_code == 204
    assert after_a_round(run) == "queued"
    assert api.delete(route).status_code == 409
    assert api.post(f"/api/v1/runs/{run.pk}/move/", {"cluster": "local"}).json()["cluster"] is None
    assert api.delete(route).status_code == 204


def test_a_run_whose_cluster_was_removed_goes_on_only_where_someone_says(run, cluster, admin, api):
    save_checkpoint(attempt := claim_next_run()[0], 1)
    end(attempt, "stopped")
    clusters.remove_cluster(admin, cluster)
    route = f"/api/v1/runs/{run.pk}"
    for action in ("fork", "rollback"):
        assert "'big', which has been removed" in api.post(f"{route}/{action}/", {"step": 1}).json()["detail"]
    assert api.post(f"{route}/fork/", {"cluster": "local"}).status_code == 201
    assert api.post(f"{route}/move/", {"cluster": "local"}).status_code == 200
    assert api.post(f"{route}/rollback/", {"step": 1}).json()["status"] == "queued"


def test_only_an_admin_registers_a_cluster_and_no_reply_has_its_token(cluster, api, api_as, admin):
    route, as_admin = f"/api/v1/clusters/{cluster.pk}/", api_as(admin)
    assert api.patch(route, {"is_default": True}).status_code == 403
    replies = [as_admin.patch(route, {"is_default": True}), api.get(route), api.get("/api/v1/clusters/")]
    assert ["t0ken" in reply.content.decode() for reply in replies] == [False] * 3
    assert "Give the token again" in as_admin.patch(route, {"address": "http://localhost:1"}).json()["detail"]
    assert api.post("/api/v1/runs/", {"name": "n", "preset": "smoke"}).json()["cluster"] == "big"
    assert api.post("/api/v1/runs/", {"name": "n", "preset": "smoke", "cluster": "local"}).json()["cluster"] is None


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"address": "ray://localhost:10001"}, "must look like http://head:8265"),
        ({"shares_files": False}, "artifact store, which is a folder"),
        ({"address": "http://head.invalid:8265"}, "cannot reach this server at http://127.0.0.1"),
        ({"server_url": "http://server.invalid"}, "ROLLHOUSE_ALLOWED_HOSTS"),
        ({"name": "local"}, "own machine"),
    ],
)
def test_a_cluster_that_cannot_work_is_refused(api_as, admin, head, changes, complaint):
    body = {"name": "big", "address": "http://localhost:8265", "shares_files": True} | changes
    assert complaint in api_as(admin).post("/api/v1/clusters/", body).json()["detail"]


def test_a_spec_with_the_servers_own_files_is_refused(api, admin, cluster, settings, tmp_path):
    settings.ARTIFACTS_URL, settings.FILE_ROOTS = "memory://store", [tmp_path]
    clusters.register_cluster(admin, "big", shares_files=False)
    (file := tmp_path / "tasks.csv").write_text("prompt,answer\n" + "".join(f"{n}+1=,{n + 1}\n" for n in range(30)))
    body = {"name": "n", "preset": "smoke", "cluster": "big", "overrides": {"sources.0.data": {"path": str(file)}}}
    assert f"cannot read {file}" in api.post("/api/v1/runs/", body).json()["detail"]
