"""What a server does with the field's task formats."""

import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.support.helpers import smoke_spec
from tests.support.jobs import work
from tests.support.run_form import RunForm


def start(api, environment):
    spec = smoke_spec().model_dump(mode="json") | {"sources": [{"environment": environment}]}
    return api.post("/api/v1/runs/", {"name": "mine", "spec": spec})


def test_a_spec_names_only_the_openenv_servers_that_an_admin_has_listed(api, settings):
    environment = {"kind": "openenv", "options": {"url": "http://127.0.0.1:1/"}}
    refused = start(api, environment)
    assert (refused.status_code, "ROLLHOUSE_ENVIRONMENT_URLS" in refused.text) == (400, True)
    settings.ENVIRONMENT_URLS = ["http://127.0.0.1:1"]
    assert start(api, environment).status_code == 201


@pytest.mark.parametrize(
    ("options", "cure"),
    [({"venv": "/elsewhere"}, "--code"), ({"config": {"id": "a"}}, "Put it in a file")],
)
def test_a_verifiers_environment_comes_only_from_the_servers_code_folders(api, settings, tmp_path, options, cure):
    settings.CODE_ROOTS = [tmp_path]
    refused = start(api, {"kind": "verifiers", "options": {"venv": str(tmp_path), "taskset": "a"} | options})
    assert (refused.status_code, cure in refused.text) == (400, True), refused.text


def test_the_form_for_an_uploaded_file_opens_with_the_kind_that_grades_it(api, operator):
    rows = [{"task_id": n, "text": f"Give {n}.", "code": "", "test_list": [f"assert f() == {n}"]} for n in range(3)]
    file = SimpleUploadedFile("mbpp.jsonl", "\n".join(map(json.dumps, rows)).encode())
    number = api.post("/api/v1/datasets/", {"name": "mbpp", "file": file}, format="multipart").json()["id"]
    work()
    assert RunForm(operator, f"dataset={number}")["sources.0.grading"] == "unit-tests"
