"""Jobs keep the images and audio of their transcripts, and their pages show them."""

from io import BytesIO
from zipfile import ZipFile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from apps.runs.models import Job
from apps.runs.services.creation import start_run
from apps.workbench import services
from runtime.jobs import playground
from tests.apps.test_datasets import imported
from tests.support.helpers import body_of
from tests.support.jobs import work
from tests.support.media import make_media_model, picture, recording
from tests.support.pages import Page
from tests.support.picture_sets import picture_zip, spec_for_pictures

pytestmark = pytest.mark.slow
PICTURES = [picture(seed) for seed in range(2)]


@pytest.fixture
def spec(api, settings, tmp_path):
    settings.FILE_ROOTS = [tmp_path]
    imported(api, picture_zip(PICTURES), name="shapes", file_name="shapes.zip", held_out=0)
    return spec_for_pictures(make_media_model("idefics3", tmp_path), "shapes")


def shown_on(page, job):
    return [f'"src": "/api/v1/jobs/{job.pk}/media/{media.name}/"' in page.text for media in PICTURES]


def test_a_trial_an_evaluation_and_a_comparison_show_their_tasks_pictures(api, operator, spec):
    run = start_run(operator, "shapes", spec)
    trial = services.start_trial(operator, spec, {"rollouts": 1})
    scored = services.start_evaluation(operator, run, 0, options={"split": "all", "rollouts": 1})
    work()
    for job, address in [(trial, ""), (scored, ""), (scored, f"/vs/{scored.pk}")]:
        assert shown_on(Page(operator, f"/jobs/{job.pk}{address}"), job) == [True, True]
        assert api.get(f"/api/v1/jobs/{job.pk}/media/{PICTURES[0].name}/").content == PICTURES[0].content
    download = ZipFile(BytesIO(body_of(api.get(f"/api/v1/jobs/{scored.pk}/download/"))))
    assert download.read(f"evaluation-{scored.pk}/media/{PICTURES[1].name}") == PICTURES[1].content


def test_a_playground_shows_its_model_what_was_attached(api, operator, spec, monkeypatch):
    job = services.open_playground(operator, start_run(operator, "shapes", spec), 0)
    route, own = f"/api/v1/jobs/{job.pk}", picture(7)

    def attach(content):
        return api.post(f"{route}/media/", {"file": SimpleUploadedFile("mine", content)}, format="multipart").json()

    assert "still loading" in attach(own.content)["detail"]
    job.folder.write(playground.MEDIA_KIND, "image")
    Job.objects.filter(pk=job.pk).update(phase=playground.READY)
    assert "mine is audio content, which this run's model does not take" in attach(recording(1).content)["detail"]
    assert "mine is damaged or cut short" in attach(own.content[:100])["detail"]
    asked = {"role": "user", "content": f"{attach(own.content)['mark']}Like {picture(8).mark}?"}
    question = api.post(f"{route}/questions/", {"messages": [asked]}).json()["id"]

    monkeypatch.setattr(playground, "IDLE_SECONDS", 0.3)
    job.folder.write(playground.MEDIA_KIND, None)
    work()
    answer = api.get(f"{route}/questions/{question}/").json()
    assert (answer["error"], answer["media"], job.folder.read(playground.MEDIA_KIND)) == (None, [own.name], "image")
