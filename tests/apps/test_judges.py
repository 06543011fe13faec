"""Registering, editing and testing judges, and the checks of what a spec names."""

import pytest

from apps.infrastructure.services import endpoints, register_judge
from tests.frontend.test_mount import open_page
from tests.support.judges import in_turn, judge_server

BODY = {"name": "big", "base_url": "http://judge.invalid/v1", "model": "m", "api_key": "sk-secret"}


@pytest.fixture
def admin(make_user):
    return make_user("admin")


@pytest.fixture
def register(api_as, admin):
    return lambda **changes: api_as(admin).post("/api/v1/judges/", BODY | changes)


def test_an_edit_keeps_the_key_but_never_shows_it_or_sends_it_elsewhere(register, api, api_as, admin, client):
    id = register(concurrency=2, input_price=3).json()["id"]
    url, as_admin = f"/api/v1/judges/{id}/", api_as(admin)
    edited = as_admin.patch(url, {"retries": 0, "structured": True})
    judge = endpoints()["big"]
    assert (judge.api_key, judge.concurrency, judge.input_price, judge.retries) == ("sk-secret", 2, 3, 0)
    client.force_login(admin)
    pages = [open_page(client, path) for path in ("/judges", f"/judges/{id}")]
    assert all("judge.invalid" in text and "sk-secret" not in text for text in [*pages, edited.content.decode()])
    assert "Give the key again" in as_admin.patch(url, {"base_url": "http://other.invalid/v1"}).json()["detail"]
    assert {api.patch(url, {}).status_code, api.delete(url).status_code, api.post(f"{url}test/").status_code} == {403}
    assert (as_admin.delete(url).status_code, endpoints()) == (204, {})


@pytest.mark.parametrize(
    "bad",
    [
        {"concurrency": 0},
        {"input_price": -1},
        {"base_url": "http://x:port/v1"},
        {"api_key": "sk-secret\u00e9"},
        {"temperature": -1},
        {"context_tokens": 8},
        {"extra_body": {"stream": True}},
        {"extra_body": {"a": "\0"}},
        {"extra_headers": "sk-secret"},
        {"extra_headers": {"X-Key": "sk-secret\nHost: x"}},
        {"extra_headers": {"X-Key: sk-secret": "x"}},
    ],
)
def test_a_bad_setting_is_refused(register, bad):
    reply = register(**bad)
    assert (reply.status_code, b"sk-secret" in reply.content, endpoints()) == (400, False, {})


def test_request_settings_are_kept_and_headers_are_as_secret_as_the_key(register, api_as, admin, client):
    settings = {"temperature": 0.5, "context_tokens": 8192, "extra_body": {"reasoning_effort": "low", "stop": None}}
    settings |= {"sees_images": False, "hears_audio": True}
    made = register(api_key="", extra_headers={"X-Team": "team-secret"}, **settings)
    url, as_admin = f"/api/v1/judges/{made.json()['id']}/", api_as(admin)
    assert made.json().items() >= (settings | {"header_names": ["X-Team"]}).items()
    assert as_admin.patch(url, {"temperature": None}).json()["temperature"] is None
    assert (endpoints()["big"].extra_headers, endpoints()["big"].context_tokens) == ({"X-Team": "team-secret"}, 8192)
    client.force_login(admin)
    form = open_page(client, f"/judges/{made.json()['id']}")
    assert "X-Team" in form
    shown = [form, made.content.decode(), as_admin.get("/api/v1/judges/").content.decode(), repr(endpoints())]
    assert not any("team-secret" in text for text in shown)
    moved = {"base_url": "http://other.invalid/v1"}
    assert "Give the headers again" in as_admin.patch(url, moved).json()["detail"]
    assert as_admin.patch(url, moved | {"extra_headers": {}}).json()["header_names"] == []


def test_a_run_is_pinned_to_the_only_judge_and_must_choose_among_several(api, admin):
    def start():
        overrides = {"sources.0.environment": {"kind": "judge", "rubric": "It is right."}}
        return api.post("/api/v1/runs/", {"name": "n", "preset": "smoke", "overrides": overrides}).json()

    assert "none is registered. Register one on the Judges page" in start()["detail"]
    register_judge(admin, "big", "http://judge.invalid/v1", "m")
    assert start()["spec"]["sources"][0]["environment"]["judge"] == "big"
    register_judge(admin, "small", "http://judge.invalid/v1", "m")
    assert "Set environment.judge to one of: big, small" in start()["detail"]


def test_the_test_is_a_real_call_whose_answer_is_checked(register, api_as, admin):
    answers = in_turn("Yes.", {"correct": True, "reason": "It is."}, "No.", "Still no.", (401, {}))
    with judge_server(answers) as (url, requests):
        route = f"/api/v1/judges/{register(base_url=url, structured=True).json()['id']}/test/"
        corrected, unusable, refused = (api_as(admin).post(route).json() for _ in range(3))
    assert (corrected["error"], corrected["was_corrected"], corrected["input_tokens"]) == (None, True, 2000)
    assert "unusable" in unusable["error"]
    assert refused["error"] == "the judge answered 401"
    assert requests[0]["response_format"]["type"] == "json_schema"


@pytest.mark.parametrize(
    ("overrides", "problem"),
    [
        ({"sources.0.objective": {"kind": "distill", "teacher": "/not/a/root"}}, "may not read /not/a/root"),
        ({"sources.0.objective": {"kind": "distill", "teacher": "nobody/nothing"}}, "nobody/nothing"),
        ({"sources.0.environment": {"kind": "general", "options": {"judge": "bog"}}}, "needs a judge named 'bog'"),
    ],
)
def test_a_spec_may_name_only_a_teacher_and_a_judge_that_this_server_has(api, overrides, problem):
    assert (
        problem in api.post("/api/v1/runs/", {"name": "n", "preset": "smoke", "overrides": overrides}).json()["detail"]
    )
