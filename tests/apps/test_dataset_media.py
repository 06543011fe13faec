"""Datasets with images, through the REST API."""

import json
from io import BytesIO
from zipfile import ZipFile

from apps.datasets.editing import exclude_tasks
from apps.datasets.models import Dataset
from tests.apps.test_datasets import imported
from tests.support.helpers import body_of
from tests.support.jobs import work
from tests.support.media import picture
from tests.support.picture_sets import picture_zip

PICTURES = [picture(seed) for seed in range(3)]


def test_an_imported_zip_has_its_pictures_and_so_has_an_edit_of_it(api, operator):
    dataset = imported(api, picture_zip(PICTURES), file_name="shapes.zip", held_out=0)
    route = f"/api/v1/datasets/{dataset['id']}"
    assert [task["media"] for task in api.get(f"{route}/tasks/").json()["results"]] == [[p.name] for p in PICTURES]
    whole = ZipFile(BytesIO(body_of(api.get(f"{route}/media/"))))
    assert {name: whole.read(name) for name in whole.namelist()} == {p.name: p.content for p in PICTURES}

    edited = exclude_tasks(operator, Dataset.objects.get(), ["1"], "by hand")
    work()
    assert edited.media.names() == sorted(p.name for p in PICTURES[1:])


def test_an_item_is_served_with_its_type_and_in_ranges(api):
    dataset = imported(api, picture_zip(PICTURES), file_name="shapes.zip")
    route, item = f"/api/v1/datasets/{dataset['id']}/media", PICTURES[0]
    reply = api.get(f"{route}/{item.name}/", headers={"Accept": "image/avif,image/*,*/*;q=0.8"})
    assert (reply.content, reply["Content-Type"]) == (item.content, "image/png")
    assert (reply["X-Content-Type-Options"], reply["Cache-Control"].partition(",")[0]) == ("nosniff", "private")
    size = len(item.content)
    for asked, status, content in [
        ("5-9", 206, item.content[5:10]),
        ("7-", 206, item.content[7:]),
        (f"{size}-", 416, b""),
    ]:
        reply = api.get(f"{route}/{item.name}/", headers={"Range": f"bytes={asked}"})
        assert (reply.status_code, reply.content, reply["Content-Range"].rpartition("/")[2]) == (
            status,
            content,
            str(size),
        )
    for name in (picture(9).name, "train.jsonl", ".."):
        assert api.get(f"{route}/{name}/").status_code == 404


def test_an_import_can_leave_the_pictures_out(api):
    dataset = imported(api, picture_zip(PICTURES), file_name="shapes.zip", media="")
    assert (dataset["columns"]["media"], Dataset.objects.get().media.names()) == ([], [])
    assert "The column 'image' holds an image" in dataset["remarks"][0]


def test_an_upload_reaches_no_file_of_the_server(api):
    imported(api, picture_zip(PICTURES), file_name="shapes.zip")
    first = Dataset.objects.get()
    stored = first.media.url_of(PICTURES[0].name)
    for path in (stored, f"../../datasets/{first.pk}/media/{PICTURES[0].name}"):
        row = json.dumps({"prompt": "What?", "image": path}).encode()
        dataset = imported(api, row, file_name="t.jsonl")
        assert (dataset["status"], "is not in the dataset's folder" in dataset["error"]) == ("failed", True)
