"""Headers, the checks on where a request came from, and users' text in places that could obey it."""

import re
import subprocess
import sys

import pytest
from django.test import Client

from apps.runs.services.creation import create_external_run
from apps.runs.services.presentation import post_notice
from apps.sharing.services import create_share
from tests.e2e.stack import ROOT, clean_environment
from tests.support.helpers import body_of

MARKUP = '</script><img src=x onerror="alert(1)">'


def scripts_allowed(reply):
    parts = dict(part.split(maxsplit=1) for part in reply["Content-Security-Policy"].split("; "))
    return re.sub("sha256-[^']+", "hash", parts.get("script-src", parts["default-src"]))


def test_every_kind_of_reply_has_a_policy_that_allows_only_our_scripts(run, operator, client):
    client.force_login(operator)
    # One inline script starts Dash, and the other keeps the draft of a new run.
    assert scripts_allowed(client.get("/")) == "'self' 'hash' 'hash'"
    for path in ("/sign-in/", "/api/v1/runs/", "/api/nothing", create_share(operator, [run]).url, "/public/gone/"):
        reply = client.get(path)
        assert (scripts_allowed(reply), reply["X-Content-Type-Options"]) == ("'self'", "nosniff")


@pytest.mark.parametrize("path", ["/api/v1/tokens/", "/sign-in/", "/sign-out/"])
def test_a_write_with_a_session_needs_our_token_origin_and_host(operator, path):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(operator)
    browser.get("/sign-in/")
    good = {"X-CSRFToken": browser.cookies["rollhouse_csrf"].value, "Origin": "http://testserver"}
    changes = [{"X-CSRFToken": ""}, {"Origin": "http://testserver:9999"}, {"Host": "rebound.invalid"}, {}]
    *refused, taken = (browser.post(path, {"name": "n"}, "application/json", headers=good | one) for one in changes)
    assert ([reply.status_code for reply in refused], taken.status_code < 400) == ([403, 403, 400], True)


def test_a_name_or_a_notice_stays_text_in_pages_exports_and_headers(operator, api, client):
    run = create_external_run(operator, f'{MARKUP}"; filename=a.exe')
    post_notice(operator, run, MARKUP)
    share = create_share(operator, [run], title=MARKUP)
    files = [api.get(f"/api/v1/runs/{run.pk}/{route}/") for route in ("html", "csv", "bundle")]
    for reply in files:
        assert re.fullmatch(r'attachment; filename="[\w.-]+"', reply["Content-Disposition"])
    for page in (files[0], client.get(share.url), client.post("/sign-in/", {"username": MARKUP, "password": "x"})):
        text = body_of(page).decode()
        assert ("onerror" in text, "<img src=x" in text) == (True, False)


@pytest.mark.slow
def test_a_server_behind_tls_passes_djangos_deployment_check(tmp_path):
    served = {"ROLLHOUSE_PUBLIC_URL": "https://rollhouse.invalid", "ROLLHOUSE_HTTPS_ONLY": "1"}
    result = subprocess.run(
        [sys.executable, ROOT / "manage.py", "check", "--deploy", "--fail-level", "WARNING"],
        env=clean_environment(tmp_path) | served,
        capture_output=True,
        text=True,
    )
    assert "no issues (0 silenced)" in result.stdout, result.stderr
