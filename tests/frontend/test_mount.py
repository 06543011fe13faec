"""The gate in front of Dash, and the pages behind it."""

import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from apps.datasets.services import create_dataset
from apps.harnesses.services import save_harness
from apps.runs.services.creation import create_external_run, start_run
from frontend.app import app
from runtime.spec import apply_overrides
from tests.support.jobs import work

CALLBACKS = "/_dash-update-component"


@pytest.fixture
def browser():
    def sign_in(user):
        client = Client(enforce_csrf_checks=True)
        client.force_login(user)
        client.get("/")
        client.defaults["HTTP_X_CSRFTOKEN"] = client.cookies["rollhouse_csrf"].value
        return client

    return sign_in


def open_page(client, path):
    path, _, search = path.partition("?")
    body = {
        "output": "..header.children...page.children..",
        "outputs": [{"id": "header", "property": "children"}, {"id": "page", "property": "children"}],
        "inputs": [
            {"id": "location", "property": "pathname", "value": path},
            {"id": "location", "property": "search", "value": search},
        ],
    }
    return json.dumps(client.post(CALLBACKS, body, content_type="application/json").json())


def click_stop(client, run, **headers):
    body = {
        "output": "run-news.data",
        "outputs": {"id": "run-news", "property": "data"},
        "inputs": [{"id": "click-run-action", "property": "data", "value": {"button": {"run-action": "stop"}}}],
        "state": [{"id": "run-id", "property": "data", "value": run.pk}],
        "changedPropIds": ["click-run-action.data"],
    }
    status = client.post(CALLBACKS, body, content_type="application/json", headers=headers).status_code
    run.refresh_from_db()
    return status, run.status


def test_nobody_gets_only_the_sign_in_page_and_its_assets(run, client):
    assert client.get("/runs/1").url == "/sign-in/?next=/runs/1"
    assert [client.get(path).status_code for path in ("/_dash-layout", "/_dash-dependencies")] == [403, 403]
    assert click_stop(client, run) == (403, "queued")
    assert [client.get(path).status_code for path in ("/sign-in/", "/assets/base.css")] == [200, 200]
    assert client.get("/assets/../_dash-layout").status_code == 404


def test_a_password_signs_in(operator, client):
    assert b"Wrong user name" in client.post("/sign-in/", {"username": "the-operator", "password": "no"}).content
    assert client.post("/sign-in/", {"username": "the-operator", "password": "a long phrase"}).url == "/"


@pytest.mark.parametrize(
    ("headers", "status"),
    [({"X-CSRFToken": ""}, 403), ({"Origin": "http://testserver:9999"}, 403), ({"Host": "rebound.invalid"}, 400)],
    ids=["no CSRF token", "another origin", "another host"],
)
def test_a_callback_from_elsewhere_is_refused(run, operator, browser, headers, status):
    assert click_stop(browser(operator), run, **headers) == (status, "queued")


def test_a_callback_checks_the_role(run, operator, make_user, browser):
    assert click_stop(browser(make_user("viewer")), run) == (403, "queued")
    assert click_stop(browser(operator), run, Origin="http://testserver") == (200, "stopped")


def test_a_viewer_is_shown_no_controls(run, make_user, browser):
    viewer = browser(make_user("viewer"))
    assert "run-action" not in open_page(viewer, f"/runs/{run.pk}")
    assert "needs the operator role" in open_page(viewer, "/runs/new")
    save_harness(run.owner, "mine", {"max_turns": 77})
    page = open_page(viewer, "/harnesses/mine")
    assert ("max_turns: 77" in page, "save-harness" in page, "try-harness" in page) == (True, False, False)


def test_every_page_is_drawn(run, operator, browser):
    client, external = browser(operator), create_external_run(operator, "theirs")
    other = start_run(operator, "other", apply_overrides(run.spec, {"optimizer.lr": 0.5}))
    assert "No datasets yet" in open_page(client, "/datasets")
    good, bad = (
        create_dataset(operator, "d", SimpleUploadedFile("t.csv", b), {}) for b in (b"prompt\nHi\n", b"x\n1\n")
    )
    assert "Reading and checking" in open_page(client, f"/datasets/{good.pk}")
    work()
    expected = {
        "/": "run-table",
        "/runs/new": "d v1 (1 tasks)",
        f"/runs/{run.pk}": "None yet",
        f"/runs/{run.pk}/checkpoints": "Regrade stored rollouts",
        f"/runs/new?duplicate={run.pk}": "a run again",
        f"/runs/{run.pk}/metrics": "data-widget",
        f"/runs/{run.pk}/settings": "prompts_per_step",
        f"/runs/{run.pk}/share?with={external.pk}": "only this machine can open",
        f"/runs/{external.pk}/settings": "Rollout, an hour",
        f"/compare?runs={run.pk},{other.pk},{external.pk}": "optimizer.lr",
        f"/runs/{external.pk}": "External trainer",
        f"/runs/{run.pk}/penalties": "tool_call_error",
        f"/runs/{run.pk}/trajectories": "after the first step",
        f"/runs/{run.pk}/steps/1/groups/0": "Not kept",
        "/harnesses": "None yet",
        "/harnesses/_new?from=calculator": "calculator-copy",
        "/harnesses/shell": "Try on one task",
        "/harnesses/nothing": "no harness named",
        "/rules": "None registered",
        "/rules/new": "RE2",
        "/datasets": "t.csv",
        f"/datasets/{good.pk}": "Train on it",
        f"/datasets/{bad.pk}": "Nothing was imported",
        f"/datasets/import/{good.upload_id}": "Import t.csv",
        "/runs/999999": "Nothing here",
        "/nowhere": "Nothing here",
    }
    assert [path for path, text in expected.items() if text not in open_page(client, path)] == []


def test_no_poll_can_be_overtaken_by_its_next_tick():
    listed = app.server.test_client().get("/_dash-dependencies").json
    polls = [(one["id"], each) for each in listed for one in each["inputs"] if one["property"] == "n_intervals"]
    assert polls
    assert [id for id, each in polls if not each.get("running", {}).get("running", {}).get(f"{id}.disabled")] == []
