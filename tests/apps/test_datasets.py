import json
from datetime import timedelta
from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from apps.datasets import services
from apps.datasets.models import Dataset, Upload
from tests.support.helpers import body_of
from tests.support.jobs import work

TABLE = b"story,ask,result\n" + b"".join(b"Story %d.,How many?,%d\n" % (n, n) for n in range(20))
COLUMNS = {"prompt": ["story", "ask"], "answer": "result"}


def send(api, route, content=TABLE, file_name="t.csv", **fields):
    return api.post(f"/api/v1/{route}/", {"file": SimpleUploadedFile(file_name, content), **fields}, format="multipart")


def imported(api, content=TABLE, name="sums", **fields):
    dataset = send(api, "datasets", content, name=name, **fields).json()
    assert dataset["status"] == "importing"
    work()
    return api.get(f"/api/v1/datasets/{dataset['id']}/").json()


def stored_files(settings):
    return [path.name for path in Path(settings.ARTIFACTS_URL).rglob("*") if path.is_file()]


def test_an_upload_is_mapped_and_split(api):
    dataset = imported(api, held_out=0.25, **COLUMNS)
    assert [dataset[key] for key in ("status", "version", "train_tasks", "held_out_tasks")] == ["ready", 1, 15, 5]
    task = api.get(f"/api/v1/datasets/{dataset['id']}/tasks/?split=held_out&limit=1").json()["results"][0]
    assert task["messages"] == [{"role": "user", "content": f"Story {task['answer']}.\nHow many?"}]


def test_a_split_is_downloaded_whole_once_it_is_ready(api):
    waiting = send(api, "datasets", name="waiting", **COLUMNS).json()
    assert api.get(f"/api/v1/datasets/{waiting['id']}/download/").status_code == 409

    dataset = imported(api, held_out=0.25, **COLUMNS)
    lines = {
        split: body_of(api.get(f"/api/v1/datasets/{dataset['id']}/download/", {"split": split})).splitlines()
        for split in ("train", "held_out")
    }
    assert (len(lines["train"]), len(lines["held_out"])) == (15, 5)
    assert {json.loads(line)["answer"] for line in lines["train"] + lines["held_out"]} == set(map(str, range(20)))


def test_a_name_and_a_file_are_enough_when_the_columns_are_usual(api):
    assert imported(api, b"Question,Answer\n1+1,2\n")["columns"] == {
        "prompt": ["Question"],
        "answer": "Answer",
        "id": None,
        "media": None,
    }


def test_the_same_name_makes_the_next_version_and_leaves_the_first_alone(api):
    first = imported(api, **COLUMNS)
    imported(api, b"nonsense\n1\n")
    second = imported(api, b"prompt,answer\nx,1\n")
    assert work() is None
    assert (second["version"], api.get(f"/api/v1/datasets/{first['id']}/").json()) == (2, first)
    assert api.patch(f"/api/v1/datasets/{first['id']}/", {"name": "x"}).status_code == 405


def test_a_malformed_row_fails_the_import_and_leaves_no_tasks(api, settings):
    dataset = imported(api, TABLE + b"too,few\n", **COLUMNS)
    assert (dataset["status"], dataset["version"]) == ("failed", None)
    assert dataset["error"].startswith("t.csv, line 22: 2 values under a header of 3.")
    assert sorted(stored_files(settings)) == ["order.json", "original"]  # The job's request, and the upload.
    assert api.delete(f"/api/v1/datasets/{dataset['id']}/").status_code == 204


@pytest.mark.parametrize(
    ("route", "fields", "message"),
    [
        ("datasets", {"name": "d", "file_name": "t.docx"}, "Cannot tell the format"),
        ("datasets", {"name": "d", "held_out": 1}, "held-out share"),
        ("datasets", {}, "name: This field is required"),
        ("datasets", {"name": "d", "content": b""}, "file is empty"),
        ("uploads", {"content": b'"open'}, "line 1"),
    ],
)
def test_a_refused_upload_leaves_nothing(api, settings, route, fields, message):
    response = send(api, route, **fields)
    assert (response.status_code, message in response.json()["detail"]) == (400, True)
    assert (Upload.objects.count(), Dataset.objects.count(), stored_files(settings)) == (0, 0, [])


def test_an_upload_can_be_previewed_and_then_imported(api):
    upload = send(api, "uploads").json()
    assert upload["columns"] == ["story", "ask", "result"]
    preview = api.get(f"/api/v1/uploads/{upload['id']}/preview/?prompt=ask&prompt=story&answer=result").json()
    assert preview["results"][0]["messages"][0]["content"] == "How many?\nStory 0."
    assert api.post("/api/v1/datasets/", {"name": "d", "upload": upload["id"], **COLUMNS}).status_code == 201


def test_tidying_removes_only_old_uploads_that_nothing_uses(api, monkeypatch):
    send(api, "uploads")
    used = imported(api, **COLUMNS)["upload"]
    services.discard_unused_uploads()
    assert Upload.objects.count() == 2
    monkeypatch.setattr(services, "UNUSED_UPLOAD_LIFE", timedelta(0))
    services.discard_unused_uploads()
    assert [upload.pk for upload in Upload.objects.all()] == [used]


def test_a_run_keeps_the_version_that_it_started_with(api):
    dataset = imported(api, **COLUMNS)
    body = {"name": "r", "preset": "smoke", "overrides": {"sources.0.data": {"dataset": "sums"}}}
    run = api.post("/api/v1/runs/", body).json()
    imported(api, **COLUMNS)
    run = api.get(f"/api/v1/runs/{run['id']}/").json()
    assert run["spec"]["sources"][0]["data"]["version"] == 1
    assert run["datasets"] == [{"source": "sums", "dataset": dataset["id"], "name": "sums", "version": 1}]


def test_answers_that_the_grader_cannot_use_are_refused_before_the_run(api):
    imported(api, b"prompt,answer\nCapital of France?,Paris\n")
    body = {"name": "r", "preset": "smoke", "overrides": {"sources.0.data": {"dataset": "sums"}}}
    assert "'Paris' is not a number. Set environment.match" in api.post("/api/v1/runs/", body).json()["detail"]


def test_an_ambiguous_file_waits_for_a_choice_and_the_import_says_what_it_passed_over(api):
    content = "Sums\nquestion;answer\nGröße?;1,250\n".encode("utf-16")
    upload = send(api, "uploads", content).json()
    route = f"/api/v1/uploads/{upload['id']}/preview/"
    assert "line 3: the answer '1,250' may mean 1.250 or 1250" in api.get(route).json()["detail"]
    assert api.get(route, {"decimal": ","}).json()["results"][0]["answer"] == "1.250"
    assert "not an encoding" in api.get(route, {"encoding": "rot13"}).json()["detail"]
    dataset = imported(api, content, decimal=",")
    assert (dataset["status"], dataset["reading"]) == ("ready", {"decimal": ","})
    assert dataset["remarks"] == ["t.csv: The header is on line 2. What stands above it was taken for a title."]
