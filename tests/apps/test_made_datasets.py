"""Jobs that make tasks, through the API and the pages, and the dataset versions in which they end."""

import io
import json
import shutil
import tarfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from apps.datasets.models import Dataset
from apps.runs.models import Job
from apps.runs.services.resolution import resolve_spec
from apps.workspace.leftovers import remove_leftovers
from runtime.errors import InputError
from runtime.synthesis.code import job as repository_job
from runtime.synthesis.funnel import Candidate, Dropped, open_funnel
from runtime.synthesis.output import write_output
from runtime.tasks.files import task_file
from runtime.tasks.stored_files import with_dataset_files
from tests.support.audits import EXAMPLES, ROWS
from tests.support.helpers import body_of
from tests.support.jobs import work
from tests.support.pages import Page
from tests.support.run_form import import_rows

SOURCE = {"environment": {"kind": "code", "sandbox": {"timeout": 77}}, "harness": "shell"}


@pytest.fixture
def repository(tmp_path, settings):
    settings.FILE_ROOTS = [tmp_path / "roots"]
    (tmp_path / "roots/project").mkdir(parents=True)
    return tmp_path / "roots/project"


class Maker:
    """Stands in for the study of a repository. Its candidates are example tasks, and it has the real funnel."""

    def __init__(self):
        self.tried, self.crashes_at = [], None

    async def run(self, job, options):
        with open_funnel(job, options) as funnel:
            names = ("leap", "mean", "median", "pages")
            await funnel.fill((Candidate(name, "planted", partial(self.make, name)) for name in names), options.count)
        files = shutil.copytree(EXAMPLES / "repositories", job.scratch / "files")
        return write_output(job.folder, funnel, funnel.kept, SOURCE, files)

    async def make(self, name):
        if name == self.crashes_at:
            raise InputError("The power failed.")
        self.tried.append(name)
        if name == "mean":
            raise Dropped("Its tests pass untouched", "<b>2 passed</b>")
        return ROWS[name] | {"route": "planted", "origin": {"function": f"{name}.of"}, "licence": "MIT"}


@pytest.fixture
def maker(monkeypatch):
    made = Maker()
    monkeypatch.setattr(repository_job, "KIND", replace(repository_job.KIND, run=made.run))
    return made


def start(api, repository, **options):
    options = {"path": str(repository), "test_command": "python -m pytest", "at_once": 1, **options}
    return api.post("/api/v1/jobs/syntheses/", {"kind": "synthesize_repo", "name": "made", "options": options})


def made_by(api, response):
    assert response.status_code in (200, 201), response.content
    work()
    job = Job.objects.get(pk=response.json()["id"])
    assert job.error == ""
    dataset = Dataset.objects.get(pk=job.result["dataset"])
    assert (dataset.status, dataset.error) == ("ready", "")
    return f"/api/v1/jobs/{job.pk}/", dataset


@pytest.fixture
def dataset(api, repository, maker):
    return made_by(api, start(api, repository))[1]


def test_a_job_ends_in_a_version_with_its_files_and_each_tasks_making(api, repository, maker):
    url, dataset = made_by(api, start(api, repository))

    assert (dataset.train_tasks, dataset.held_out_tasks, dataset.recommended) == (2, 1, SOURCE)
    tally = {"tried": 4, "kept": 3, "dropped": {"Its tests pass untouched": 1}}
    assert api.get(f"{url}funnel/").json()["funnel"] == {"planted": tally}
    assert [one["id"] for one in api.get(f"{url}dropped/", {"route": "planted"}).json()["results"]] == ["mean"]
    assert api.get(f"{url}dropped/", {"reason": "another"}).json()["results"] == []
    task = api.get(f"/api/v1/datasets/{dataset.pk}/tasks/").json()["results"][0]
    assert (task["route"], task["licence"], task["origin"]) == ("planted", "MIT", {"function": f"{task['id']}.of"})
    with tarfile.open(fileobj=io.BytesIO(body_of(api.get(f"/api/v1/datasets/{dataset.pk}/files/")))) as archive:
        assert archive.extractfile("leap/leap.py").read() == (EXAMPLES / "repositories/leap/leap.py").read_bytes()


def test_a_source_gets_its_datasets_files_and_the_settings_that_it_does_not_give(dataset):
    def source_of(**given):
        resolved = resolve_spec({"model": "builtin:tiny-moe", "sources": [{"data": {"dataset": "made"}, **given}]})
        return with_dataset_files(resolved.spec, resolved.dataset_urls).sources[0]

    plain = source_of()
    assert (plain.environment.kind, plain.environment.sandbox.timeout) == ("code", 77)
    assert "bash" in plain.harness.tools
    assert "is_leap" in (task_file(plain.environment, "leap") / "leap.py").read_text()
    with pytest.raises(ValueError, match="among the files of its dataset"):
        task_file(plain.environment, "../lock")
    assert source_of(environment={"sandbox": {"timeout": 5}}).environment.sandbox.timeout == 5


def test_a_user_cannot_name_stored_files_as_a_folder(dataset):
    source = {"data": {"builtin": "code"}, "environment": {"kind": "code", "folder": f"dataset:{dataset.url}"}}
    with pytest.raises(InputError, match="may not read"):
        resolve_spec({"model": "builtin:tiny-moe", "sources": [source]})


def test_a_failed_job_is_resumed_and_repeats_no_work(api, repository, maker):
    maker.crashes_at = "median"
    url = f"/api/v1/jobs/{start(api, repository, count=2).json()['id']}/"
    assert api.post(f"{url}resume/").status_code == 409
    assert work().error == "The power failed."
    assert [one["id"] for one in api.get(f"{url}dropped/").json()["results"]] == ["mean"]
    assert "'seed' cannot change" in api.post(f"{url}resume/", {"options": {"seed": 1}}).json()["detail"]

    maker.crashes_at = None
    _, first = made_by(api, api.post(f"{url}resume/"))
    assert "would make the same again" in api.post(f"{url}resume/").json()["detail"]
    _, second = made_by(api, api.post(f"{url}resume/", {"options": {"count": 3}}))

    assert maker.tried == ["leap", "mean", "median", "pages"]
    assert [(one.version, one.train_tasks + one.held_out_tasks) for one in (first, second)] == [(1, 2), (2, 3)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"path": "/elsewhere"}, "ROLLHOUSE_FILE_ROOTS"),
        ({"mounts": ["/elsewhere"]}, "ROLLHOUSE_FILE_ROOTS"),
        ({"judge": "nobody"}, "no judge named 'nobody'"),
        ({"count": 0}, "count"),
        ({"kind": "import"}, "kind"),
    ],
)
def test_bad_options_are_refused_before_a_job_is_queued(api, repository, options, words):
    assert words in start(api, repository, **options).json()["detail"]
    assert not Job.objects.exists()


def test_only_a_kind_that_needs_no_run_or_dataset_starts_from_its_options(api):
    reply = api.post("/api/v1/jobs/syntheses/", {"kind": "import", "name": "made"})
    assert "No kind of job named 'import'" in reply.json()["detail"]


def test_an_edited_version_keeps_the_files_when_the_first_is_purged(api, dataset, settings):
    edited = api.patch(f"/api/v1/datasets/{dataset.pk}/rubrics/", {"rubrics": {"leap": None}}).json()
    work()
    unpacked = dataset.files.unpacked()

    assert api.delete(f"/api/v1/datasets/{dataset.pk}/").status_code == 204
    assert api.post("/api/v1/bin/purge/", {"datasets": [dataset.pk]}).json()["refused"] == []
    remove_leftovers()

    assert not unpacked.exists()
    assert not Path(dataset.url).exists()
    assert not Path(Job(pk=dataset.job).folder.url).exists()
    later = Dataset.objects.get(pk=edited["id"])
    assert later.recommended == SOURCE
    assert (later.files.unpacked() / "leap/leap.py").exists()


def test_the_pages_start_a_job_show_its_funnel_and_resume_it(operator, repository, maker):
    assert "Make code tasks" in Page(operator, "/datasets").text
    form = Page(operator, "/datasets/make/synthesize_repo")
    form.fill("made-name", "made")
    for key, value in {"path": "/elsewhere", "test_command": "pytest", "count": "2"}.items():
        form.fill(setting(key), value)
    assert "may not read" in form.click("make")
    form.fill(setting("path"), str(repository))
    form.click("make")
    work()

    job = Job.objects.get(kind="synthesize_repo")
    page = Page(operator, f"/jobs/{job.pk}")
    assert "Its tests pass untouched" in page.text
    assert "<b>2 passed</b>" in Page(operator, f"/jobs/{job.pk}/dropped?route=planted").text
    assert "would make the same again" in page.click("resume-job")
    page.fill(setting("count"), "3")
    page.click("resume-job")
    work()
    shown = Page(operator, f"/datasets/{Dataset.objects.get(version=2).pk}").text
    assert all(words in shown for words in ("Licence", "MIT", "pages.of", "made 3 tasks"))


def setting(key):
    return json.dumps({"setting": f"options.{key}"}, separators=(",", ":"))


@pytest.mark.slow
def test_a_real_repository_becomes_a_dataset_that_an_audit_finds_clear(api, repository):
    (repository / "sums.py").write_text("def total(prices, tax):\n    return sum(prices) + tax * len(prices)\n")
    (repository / "test_sums.py").write_text(
        "from sums import total\n\n\ndef test_total():\n    assert total([3, 4], 5) == 17\n"
    )
    _, dataset = made_by(api, start(api, repository, count=1, reruns=1, mutants=0, routes=["planted"]))
    shutil.rmtree(repository)

    audit = api.post("/api/v1/jobs/audits/", {"dataset": dataset.pk, "options": {"reruns": 1, "mutants": 0}})
    assert audit.status_code == 201, audit.content
    assert (work().result["clear"], dataset.train_tasks) == (1, 1)


@pytest.mark.slow
def test_a_clean_up_from_the_page_ends_in_a_version_with_its_steps(api, operator, dataset):
    # The tasks that this one leaves out must come back.
    made_by(api, api.post("/api/v1/jobs/cleanups/", {"dataset": dataset.pk, "options": {"reruns": 1, "count": 2}}))
    page = Page(operator, f"/datasets/{dataset.pk}/clean")
    page.fill(setting("reruns"), "1")
    page.click("clean")
    work()

    job = Job.objects.filter(kind="synthesize_clean").latest("id")
    assert (job.error, job.result["cleaned"]) == ("", 1)
    assert "remove /testbed/" in Page(operator, f"/jobs/{job.pk}").text
    cleaned = Dataset.objects.get(pk=job.result["dataset"])
    assert (cleaned.version, cleaned.train_tasks, cleaned.held_out_tasks) == (3, 2, 1)
    assert (cleaned.recommended, cleaned.files_size) == (SOURCE, dataset.files_size)
    assert "remove /testbed/" in Page(operator, f"/datasets/{cleaned.pk}").text

    url, same = made_by(api, api.post("/api/v1/jobs/cleanups/", {"dataset": cleaned.pk, "options": {"reruns": 1}}))
    assert same == cleaned
    assert "nothing to clean" in Page(operator, url.removeprefix("/api/v1").rstrip("/")).text


def test_tasks_with_no_sandbox_cannot_be_cleaned(api, operator):
    dataset = import_rows(operator, "sums", [{"prompt": "1+1", "answer": "2"}])
    reply = api.post("/api/v1/jobs/cleanups/", {"dataset": dataset.pk})
    assert "can be cleaned" in reply.json()["detail"]
    assert not Job.objects.filter(kind="synthesize_clean").exists()
