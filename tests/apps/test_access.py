"""Who may call what. The first two tests walk the OpenAPI schema, so a new route cannot be missed."""

import re
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.test import Client
from rest_framework.test import APIClient

from apps.accounts import services
from apps.accounts.models import ApiToken, Change, User
from apps.datasets.services import create_dataset
from apps.runs.models import Job
from apps.runs.services.attempts import claim_next_run
from apps.sharing.services import create_share


@pytest.fixture
def routes(run, operator):
    def file():
        return SimpleUploadedFile("t.csv", b"prompt,answer\na,1\n")

    dataset = create_dataset(operator, "d", file(), {})
    job = Job.objects.create(run=run, owner=operator, kind="backtest", input={}, total=1)
    ids = {"runs": run.pk, "datasets": dataset.pk, "uploads": dataset.upload_id, "tokens": 10**9, "jobs": job.pk}
    ids["shares"] = create_share(operator, [run]).pk
    ids["harnesses"], ids["judges"], ids["users"], ids["clusters"] = "calculator", 1, 1, 1
    found = []
    for path, methods in APIClient().get("/api/v1/schema/").json()["paths"].items():
        resource = path.split("/")[3]
        for method in methods:
            body = {"name": "n", "preset": "smoke", "changes": {"lr": 0.1}, "attempt": 1, "events": []}
            options = {"data": body, "format": "json"}
            if resource in ("datasets", "uploads"):
                options = {"data": {"name": "n", "file": file()}, "format": "multipart"}
            url = re.sub(r"\{\w+\}", str(ids.get(resource, 1)), path)
            found.append((method, url, options if method in ("post", "patch") else {}))
    assert len(found) > 25
    return found


@pytest.mark.parametrize("who", ["nobody", "a wrong token", "an attempt"])
def test_every_route_wants_a_users_token(routes, api_as, who):
    client = APIClient() if who == "nobody" else api_as(claim_next_run()[1] if who == "an attempt" else "rh_wrong")
    answered = [url for method, url, options in routes if getattr(client, method)(url, **options).status_code != 401]
    assert [url.split("/")[-2] for url in answered] == (["events"] if who == "an attempt" else [])


def test_a_viewer_changes_nothing_but_their_own_tokens(routes, api_as, make_user):
    viewer = api_as(make_user("viewer"))
    for method, url, options in routes:
        if "/tokens/" not in url:
            is_private = (
                re.search(
                    r"/users/|/shares/|/webhook/|/(changes|bin|storage)/$|/datasets/\d+/(download|media|files)/$", url
                )
                is not None
            )
            forbidden = method != "get" or is_private
            assert (getattr(viewer, method)(url, **options).status_code == 403) == forbidden, (method, url)


def test_health_needs_no_token(db, client):
    assert client.get("/healthz").json() == {"status": "ok"}


def test_a_token_is_shown_once_stored_hashed_and_revoked_only_by_its_owner(api, api_as, make_user):
    issued = api.post("/api/v1/tokens/", {"name": "laptop"}).json()
    assert issued["token"] not in str(list(ApiToken.objects.values())) + str(api.get("/api/v1/tokens/").json())
    assert api_as(make_user("operator", "other")).delete(f"/api/v1/tokens/{issued['id']}/").status_code == 404
    assert api_as(issued["token"]).get("/api/v1/runs/").status_code == 200
    assert api.delete(f"/api/v1/tokens/{issued['id']}/").status_code == 204
    assert api_as(issued["token"]).get("/api/v1/runs/").status_code == 401


def test_only_an_admin_adds_users_and_the_change_is_logged(api, api_as, make_user):
    admin, body = api_as(make_user("admin")), {"username": "new", "password": "a long phrase", "role": "viewer"}
    assert api.post("/api/v1/users/", body).status_code == 403
    assert "too short" in admin.post("/api/v1/users/", body | {"password": "x"}).json()["detail"]
    assert "password" not in admin.post("/api/v1/users/", body).json()
    assert "already exists" in admin.post("/api/v1/users/", body).json()["detail"]
    assert User.objects.get(username="new").check_password("a long phrase")
    assert Change.objects.filter(actor__username="the-admin", target="new").count() == 1


def test_a_browser_session_needs_the_csrf_token_to_write(run, operator):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(operator)
    assert browser.get(f"/api/v1/runs/{run.pk}/").status_code == 200
    assert browser.post(f"/api/v1/runs/{run.pk}/stop/", content_type="application/json").status_code == 403


def test_a_sign_in_link_works_until_it_expires(db, client, monkeypatch):
    link = services.sign_in_path(services.local_admin())
    assert client.get(link[:-1]).status_code == 403
    assert client.get(f"{link}&next=https://elsewhere.invalid/").url == "/"
    assert client.get("/api/v1/users/").status_code == 200
    monkeypatch.setattr(services, "SIGN_IN_LINK_LIFE", timedelta(seconds=-1))
    assert Client().get(link).status_code == 403


def test_no_migration_is_missing(db):
    call_command("makemigrations", "--check", "--dry-run")


def test_the_openapi_document_is_valid_and_holds_the_run_spec(tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", "--file", tmp_path / "schema.yaml")
    assert "prompts_per_step" in (tmp_path / "schema.yaml").read_text()
