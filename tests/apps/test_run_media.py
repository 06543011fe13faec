"""The images and audio of stored rollouts: in the viewer, under retention, in bundles, and behind a public link."""

import json
from io import BytesIO
from zipfile import ZipFile

import pytest

from apps.runs.models import Run
from apps.runs.services.attempts import claim_next_run
from apps.sharing.services import create_share
from runtime.rollout.objectives.best import demonstrations
from runtime.spec.sources import Columns
from runtime.storage import artifacts
from runtime.tasks.mapping import read_tasks
from tests.apps.test_sharing import import_bundle
from tests.support.helpers import body_of
from tests.support.media import picture, recording
from tests.support.pages import Page
from tests.support.stored_media import sequence_with, store_with_media

A, B, C, SOUND = picture(1), picture(2), picture(3), recording(1)


@pytest.fixture
def run(run):
    claim_next_run()
    return run


def test_the_viewer_shows_what_the_model_was_shown_and_any_other_mark_as_text(api, run, operator):
    store_with_media(run, 1, [A, SOUND], words=f"Like {C.mark}?", reply=f"I see {A.mark}")
    text = Page(operator, f"/runs/{run.pk}/steps/1/groups/0").text
    route = f"/api/v1/runs/{run.pk}/media"
    assert [text.count(f'"src": "{route}/{media.name}/"') for media in (A, SOUND, C)] == [1, 1, 0]
    assert (f"Like {C.mark}?" in text, f"I see {A.mark}" in text) == (True, True)
    reply = api.get(f"{route}/{SOUND.name}/")
    assert (reply["Content-Type"], reply.content) == ("audio/wav", SOUND.content)
    assert "[image] Like" in Page(operator, f"/runs/{run.pk}/trajectories").text


def test_an_item_goes_with_the_last_step_that_has_it(run):
    for step, items in enumerate([[A, B], [B], [C]], 1):
        store_with_media(run, step, items)
    run.archive.keep_only(2, 3)
    assert run.archive.media.names() == sorted([B.name, C.name])
    run.archive.keep_only(1, 2)  # As a rollback does.
    assert run.archive.media.names() == [B.name]


def rewritten(bundle, changes):
    file = BytesIO()
    with ZipFile(BytesIO(bundle)) as source, ZipFile(file, "w") as target:
        for name in source.namelist():
            target.writestr(name, changes.get(name) or source.read(name))
    return file.getvalue()


def test_a_bundle_carries_each_item_once_and_is_refused_if_one_was_changed(api, run, settings):
    store_with_media(run, 1, [A, B])
    store_with_media(run, 2, [B])
    bundle = body_of(api.get(f"/api/v1/runs/{run.pk}/bundle/"))
    assert sum(name.startswith("media/") for name in ZipFile(BytesIO(bundle)).namelist()) == 2

    before = artifacts.file_sizes(settings.ARTIFACTS_URL)
    for changes, problem in [
        ({f"media/{B.name}": C.content}, "does not match its hash"),
        ({"steps/1/media.json": '["../../secret.png"]'}, "is not the name of an image"),
    ]:
        assert problem in import_bundle(api, rewritten(bundle, changes)).json()["detail"]
    assert (artifacts.file_sizes(settings.ARTIFACTS_URL), Run.objects.count()) == (before, 1)

    imported = Run.objects.get(pk=import_bundle(api, bundle).json()["id"])
    assert [imported.archive.media.read(media.name) for media in (A, B)] == [A, B]
    assert imported.archive.media_of(2) == [B.name]


def test_a_link_and_its_file_have_only_the_media_of_the_rollouts_that_they_show(api, client, run, operator):
    store_with_media(run, 1, [A], unsampled=[B], words="x" * 5000)
    share = create_share(operator, [run])

    def seen():
        served = [client.get(f"/public/{share.key}/api/media/{media.name}/", {"v": 1}) for media in (A, B)]
        saved = body_of(api.get(f"/api/v1/runs/{run.pk}/html/", {"share": share.pk})).decode()
        assert {reply["Cache-Control"] for reply in served} == {"no-store"}
        assert [media.data_url in saved for media in (A, B)] == [reply.status_code == 200 for reply in served]
        return [reply.content == media.content for reply, media in zip(served, (A, B), strict=True)]

    assert seen() == [False, False]
    share.shows, share.aliases = [*share.shows, "trajectories"], {"image": "hidden"}
    share.save()
    assert seen() == [True, False]
    asked = client.get(f"/public/{share.key}/api/rollouts/").json()["results"][0]["turns"][0]
    assert (asked["text"], asked["media"]) == (A.mark + "x" * 4000, [A.name])


def test_demonstrations_keep_their_images_apart_and_read_back_with_them(tmp_path):
    rows = demonstrations(map(sequence_with, [A, B, A]), 1, {A.name: A, B.name: B}.get)
    (tmp_path / "best.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tasks = read_tasks(str(tmp_path / "best.jsonl"), "best.jsonl", Columns())
    assert [(task.messages[0]["content"], task.media) for task in tasks] == [
        (f"{media.mark}How many?", [media.name]) for media in (A, B)
    ]
