"""Makes a spec that names this machine's files into one that a server can run."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote
from zipfile import ZipFile

import click

from apps.harnesses.expansion import expand_spec
from controlplane.cli.client import Api, echo_text, running_server
from runtime.errors import InputError, suggest
from runtime.spec import RunSpec
from runtime.spec.harness import shipped_harness, shipped_names
from runtime.spec.loading import source_blocks
from runtime.spec.recommended import with_recommended
from runtime.spec.sources import HUB_DATASETS, DataSpec

MOST_NAMED = 10
OR_UPLOAD = "Or have an admin let you upload code, with `rollhouse users change YOUR_NAME --allow-code`."


def with_saved_harnesses(values: Any) -> Any:
    """Replaces each harness that a spec names by the server's copy of it, and adds what its datasets recommend."""
    return expand_spec(with_recommended(values, _recommended_for), _saved_harness)


def with_any_harnesses(values: Any) -> Any:
    """Does as `with_saved_harnesses` does, but asks the server only for harnesses that Rollhouse does not ship."""
    has_server = bool(running_server() or os.environ.get("ROLLHOUSE_URL"))

    def find(name: str) -> dict[str, Any]:
        return shipped_harness(name) if name in shipped_names() else _saved_harness(name)

    # With no server, the spec's own check says which name is unknown.
    return expand_spec(with_recommended(values, _recommended_for), find) if has_server else values


def _recommended_for(data: DataSpec) -> dict[str, Any]:
    return _find_dataset(data).get("recommended", {})


def _saved_harness(reference: str) -> dict[str, Any]:
    found = Api().get(f"harnesses/{quote(reference, safe='@')}/")
    origin = f"{found['name']}@{found['version']}" if found["version"] else f"{found['name']} (shipped)"
    return {"name": found["name"], "origin": origin, **found["config"]}


def for_server(api: Api, spec: RunSpec) -> dict[str, Any]:
    """Returns the spec's values with the server's copies of its code and data. What it lacks is uploaded."""
    from runtime.usercode.pinning import locate_code

    spec, _ = locate_code(spec)
    values = spec.model_dump(mode="json")
    if spec.code.folder and not spec.code.hash and Path(spec.code.folder).is_dir():
        values["code"] |= _code_on_server(api, Path(spec.code.folder))
    for source, source_values in zip(spec.all_sources, source_blocks(values), strict=True):
        source_values["data"] = upload_if_missing(api, source.data).model_dump(mode="json")
    return values


def upload_if_missing(api: Api, data: DataSpec) -> DataSpec:
    """Returns `data` as a dataset on the server, and uploads it unless a version has the same bytes and settings.

    Data with no path is returned as it is. So is a path that is not on this machine, since it may be on the server.
    """
    from runtime.tasks.mapping import columns_to_import, list_columns
    from runtime.tasks.readers import stem_of
    from runtime.tasks.sending import as_parcel

    if data.path is None or not (data.path.startswith(HUB_DATASETS) or Path(data.path).exists()):
        return data
    with as_parcel(data.path, data.reading, partial(echo_text, err=True), data.columns, data.template) as parcel:
        file = parcel.file
        reading = parcel.reading.model_dump(exclude_none=True)
        available = list_columns(str(file), file.name, data.columns, parcel.reading)
        columns = columns_to_import(data.columns, available, file.name, data.template, data.reading).model_dump()
        with file.open("rb") as content:
            wanted: dict[str, Any] = {"sha256": hashlib.file_digest(content, "sha256").hexdigest(), "status": "ready"}
        wanted |= {"columns": columns, "reading": reading, "held_out": data.held_out}
        found = next((d for d in api.each("datasets/") if all(d.get(key, {}) == v for key, v in wanted.items())), None)
        if found is None:
            click.echo(f"Uploading {file.name}", err=True)
            # Many projects have a data.jsonl or a train.parquet.
            name = f"{Path(data.path).parent.name}-{stem_of(file.name)}"[-100:]
            found = upload(api, file, {"name": name, "held_out": data.held_out, **columns, **reading})
    for remark in found.get("remarks", []):
        echo_text(remark, err=True)
    return DataSpec(dataset=found["name"], version=found["version"], template=data.template)


@contextmanager
def uploaded_datasets(spec: RunSpec) -> Iterator[dict[str, str]]:
    """Downloads the datasets that a spec names on the server. Gives the folder of each, by source."""
    from runtime.tasks.stored_files import StoredFiles

    with TemporaryDirectory(prefix="rollhouse-datasets-") as scratch, ExitStack() as copies:
        uploaded = [source for source in spec.all_sources if source.data.dataset is not None]
        for source in uploaded:
            copies.callback(StoredFiles(str(Path(scratch, source.name))).remove_unpacked)
            _download_dataset(source.data, Path(scratch, source.name))
        yield {source.name: str(Path(scratch, source.name)) for source in uploaded}


def _find_dataset(data: DataSpec) -> dict[str, Any]:
    try:
        versions = [dataset for dataset in Api().each("datasets/", archived="any") if dataset["status"] == "ready"]
    except InputError as error:
        raise InputError(
            f"The dataset '{data.dataset}' lives on a server. {error} Or give the source a 'path' in its place."
        ) from None
    matching = [one for one in versions if one["name"] == data.dataset and data.version in (None, one["version"])]
    if not matching:
        wanted = f"'{data.dataset}'" + (f" version {data.version}" if data.version else "")
        hint = suggest(str(data.dataset), dict.fromkeys(one["name"] for one in versions))
        raise InputError(f"The server has no dataset {wanted}. {hint}")
    return max(matching, key=lambda one: one["version"])


def _download_dataset(data: DataSpec, folder: Path) -> None:
    from runtime.tasks.stored_files import ARCHIVE

    newest, api = _find_dataset(data), Api()
    folder.mkdir()
    if newest.get("files_size") is not None:
        api.download(f"datasets/{newest['id']}/files/", folder / ARCHIVE)
    for split in ("train", "held_out"):
        api.download(f"datasets/{newest['id']}/download/?split={split}", folder / f"{split}.jsonl")
    api.download(f"datasets/{newest['id']}/media/", folder / "media.zip")
    with ZipFile(folder / "media.zip") as archive:
        archive.extractall(folder / "media")


def upload(api: Api, file: Path, fields: dict[str, Any]) -> dict[str, Any]:
    """Uploads a file as a dataset, waits until it is imported, and returns the dataset."""
    with file.open("rb") as content:
        given = {key: value for key, value in fields.items() if value is not None}
        if given.get("media") == []:
            given["media"] = [""]  # A form cannot hold an empty list.
        dataset = api.post("datasets/", data=given, files={"file": (file.name, content)})
    while dataset["status"] == "importing":
        time.sleep(0.3)
        dataset = api.get(f"datasets/{dataset['id']}/")
    if dataset["status"] == "failed":
        raise InputError(dataset["error"])
    return dataset


def upload_code(api: Api, folder: Path) -> dict[str, str | None]:
    """Uploads a folder's code, says what was sent and what was not, and returns the `code` settings that name it."""
    uploaded = api.upload_code(folder)
    count = len(uploaded["files"])
    echo_text(f"Uploaded {count} file{'s' * (count != 1)} of {folder}, as the snapshot {uploaded['hash']}.", err=True)
    if withheld := uploaded["withheld"]:
        more = f" and {len(withheld) - MOST_NAMED} more" if len(withheld) > MOST_NAMED else ""
        echo_text(
            f"Not sent, as ignored by Git or named like a secret: {', '.join(withheld[:MOST_NAMED])}{more}", err=True
        )
    # The folder is this machine's, and would mean nothing to the server.
    return {"folder": None, "hash": uploaded["hash"]}


def _code_on_server(api: Api, folder: Path) -> dict[str, str | None]:
    """Returns the `code` settings for the server's folder that has the same Python, or else for an upload."""
    from runtime.storage.code_snapshot import Snapshot

    offer = api.get("code/", folder=str(folder))
    projects = offer["results"]
    digest = Snapshot.of(folder, ".py").python_digest
    if same := [project["folder"] for project in projects if project["python_digest"] == digest]:
        return {"folder": same[0]}
    if offer.get("may_upload"):
        return upload_code(api, folder)
    namesake = next((project["folder"] for project in projects if Path(project["folder"]).name == folder.name), None)
    if namesake:
        raise InputError(
            f"The server's {namesake} has other Python than {folder}. Bring it up to date, and try again. {OR_UPLOAD}"
        )
    raise InputError(
        f"The server has no copy of the code in {folder}. Put one under a folder that its admin gave to "
        f"`rollhouse up --code`; on this machine, `rollhouse up --code {folder}` will do. {OR_UPLOAD}"
    )
