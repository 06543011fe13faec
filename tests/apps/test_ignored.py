"""A query parameter or a field that a route does not know is named in its reply. test_finding.py has the refusals."""

from django.core.files.uploadedfile import SimpleUploadedFile

from apps.runs.models import Job
from tests.support.helpers import metrics, numbered


def named(reply):
    assert reply.status_code < 300, reply.content
    return [(entry["in"], entry["name"], entry["did_you_mean"]) for entry in reply.json().get("ignored", [])]


def test_an_unknown_parameter_is_named_with_the_nearest_known_one(api, url):
    reply = api.get(f"{url}series/?tag=x&maxpoints=5&zzz=")
    assert named(reply) == [("query", "maxpoints", "max_points"), ("query", "zzz", None)]
    assert (reply.headers["Rollhouse-Ignored"], list(reply.json()["series"])) == ("maxpoints, zzz", ["x"])


def test_an_unknown_or_read_only_field_is_named_and_the_rest_is_done(api, url):
    reply = api.patch(f"{url}?name=no", {"name": "new", "ratse": {}})
    assert (named(reply), reply.json()["name"]) == ([("query", "name", None), ("body", "ratse", "rates")], "new")
    assert named(api.post(f"{url}notices/", {"text": "Hello", "step": 7})) == [("body", "step", None)]
    upload = {"file": SimpleUploadedFile("t.csv", b"prompt,answer\na,1\n"), "colour": "red"}
    assert named(api.post("/api/v1/uploads/", upload, format="multipart")) == [("body", "colour", None)]


def test_a_route_that_takes_no_body_names_what_it_was_sent_and_minds_no_other(api, run, operator):
    first, second = (Job.objects.create(run=run, owner=operator, kind="backtest", input={}, total=1) for _ in range(2))
    assert named(api.post(f"/api/v1/jobs/{first.pk}/cancel/", {"reason": "No."})) == [("body", "reason", None)]
    assert named(api.post(f"/api/v1/jobs/{second.pk}/cancel/", "{", content_type="application/json")) == []


def test_a_download_and_an_empty_reply_name_it_in_a_header(api, url):
    assert api.get(f"{url}csv/?tags=x&%0A%C3%A9=1").headers["Rollhouse-Ignored"] == "tags, %0A%C3%A9"
    assert api.delete(f"{url}webhook/?force=1").headers["Rollhouse-Ignored"] == "force"


def test_every_documented_parameter_is_known(api, run, url, post):
    post(numbered(metrics(1, x=1)))
    tried = 0
    for path, methods in api.get("/api/v1/schema/").json()["paths"].items():
        query = [entry["name"] for entry in methods.get("get", {}).get("parameters", []) if entry["in"] == "query"]
        route = path.replace("runs/{id}", f"runs/{run.pk}")
        if query and "{" not in route:
            reply = api.get(route, dict.fromkeys(query, "") | ({"tag": "x"} if "tag" in query else {}) | {"v": 1})
            tried += reply.status_code == 200
            assert "Rollhouse-Ignored" not in reply.headers, route
    assert tried > 10
