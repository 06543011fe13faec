"""Files that outlive a process, named by fsspec URL: a folder, or a bucket such as s3://rollhouse."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import fsspec
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from runtime.errors import InputError

# Other processes write to the store too, and s3fs would go on showing a listing that it once made.
fsspec.config.conf.setdefault("s3", {})["use_listings_cache"] = False
# With no credentials, the S3 client would ask a cloud's metadata address for some.
os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")


class StoreError(InputError):
    """Stored work is missing, damaged or out of reach. A restart would not cure that, so a person must look."""


@contextmanager
def explaining(action: str, url: str) -> Iterator[None]:
    """Turns a refusal by the disk or the bucket into a StoreError. `action` is a verb, such as "read"."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot {action} {url}: {error.strerror or error}. Check its mount and its permissions, then try again."
        ) from error


def give_up_early(url: str, seconds: float = 10) -> None:
    """Makes this process ask a silent bucket once, for so long. Left alone, the S3 clients try for six minutes."""
    if url.startswith("s3://"):
        fsspec.config.conf["s3"]["config_kwargs"] = {"read_timeout": seconds, "retries": {"total_max_attempts": 1}}
        fsspec.get_filesystem_class("s3").retries = 1


def local_path(url: str) -> Path | None:
    """Returns the path that a URL names on this machine, or None if it is in a bucket."""
    filesystem, path = url_to_fs(url)
    return Path(path) if isinstance(filesystem, LocalFileSystem) else None


@contextmanager
def writing_folder(url: str) -> Iterator[Path]:
    """Gives a local folder to fill, for libraries that only write to disk. Its files are then durable at `url`."""
    if folder := local_path(url):
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
        for written in [*folder.rglob("*"), folder]:
            _sync(written)
        return
    filesystem, path = url_to_fs(url)
    with TemporaryDirectory() as scratch:
        yield Path(scratch)
        filesystem.put(f"{scratch}/", path, recursive=True)


@contextmanager
def writing_file(url: str) -> Iterator[Path]:
    """Gives the path of a local file to write, which is then durable at `url`. It leaves the folder's others alone."""
    if file := local_path(url):
        file.parent.mkdir(parents=True, exist_ok=True)
        yield file
        _sync(file)
        _sync(file.parent)
        return
    filesystem, path = url_to_fs(url)
    with TemporaryDirectory() as scratch:
        yield Path(scratch, "file")
        filesystem.put_file(f"{scratch}/file", path)


def free_bytes(url: str) -> int | None:
    """Returns the room on the disk that holds, or would hold, the folder at `url`. A bucket has no limit."""
    if (folder := local_path(url)) is None:
        return None
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


@contextmanager
def reading_folder(url: str) -> Iterator[Path]:
    """Gives the folder at `url` as a local one. A bucket's is downloaded, and the copy goes after the block."""
    if folder := local_path(url):
        yield folder
        return
    filesystem, path = url_to_fs(url)
    with TemporaryDirectory() as scratch:
        filesystem.get(f"{path}/", scratch, recursive=True)
        yield Path(scratch)


def write_atomically(url: str, content: bytes) -> None:
    """Writes a file so that a reader sees all of it or none of it."""
    if target := local_path(url):
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.draft")
        draft.write_bytes(content)
        _sync(draft)
        draft.replace(target)
        _sync(target.parent)
        return
    # An object store shows an object whole or not at all.
    filesystem, path = url_to_fs(url)
    filesystem.pipe_file(path, content)


def read(url: str) -> bytes:
    """Returns a file's content."""
    filesystem, path = url_to_fs(url)
    return filesystem.cat_file(path)


def exists(url: str) -> bool:
    """Says whether there is a file or a folder at `url`."""
    filesystem, path = url_to_fs(url)
    return filesystem.exists(path)


def modified(url: str) -> datetime:
    """Returns when a file was last written."""
    filesystem, path = url_to_fs(url)
    return filesystem.modified(path)


def list_folder(url: str) -> list[str]:
    """Returns the names in a folder, or none if it is missing. Unlike `exists`, it raises if it may not look."""
    filesystem, path = url_to_fs(url)
    try:
        return [name.rpartition("/")[2] for name in filesystem.ls(path, detail=False)]
    except FileNotFoundError:
        return []


def prepare_store(url: str) -> None:
    """Makes the folder or the bucket, and checks that it can be written to."""
    try:
        filesystem, path = url_to_fs(url)
        if not filesystem.exists(path):
            filesystem.makedirs(path, exist_ok=True)
        write_atomically(f"{url}/probe", b"")
        remove(f"{url}/probe")
    except Exception as error:  # Each kind of store has errors of its own.
        raise InputError(
            f"Cannot write to the artifact store at {url} ({type(error).__name__}: {error}). Check "
            "ROLLHOUSE_ARTIFACTS_URL; for S3, also the `cluster` extra, AWS_ENDPOINT_URL and the AWS credentials."
        ) from None


def file_sizes(url: str) -> dict[str, int]:
    """Returns the size of every file under `url`, by its path from there."""
    filesystem, path = url_to_fs(url)
    found = sorted(filesystem.find(path, detail=True).items())
    # A bucket may list an empty folder as itself.
    return {name.removeprefix(f"{path}/"): info["size"] for name, info in found if info["type"] != "directory"}


def remove(url: str) -> None:
    """Removes a file, or a folder with all that is in it, if it exists."""
    filesystem, path = url_to_fs(url)
    if filesystem.exists(path):
        filesystem.rm(path, recursive=True)


def move(source: str, target: str) -> None:
    """Moves a folder to a new name in the same store."""
    local_source, local_target = local_path(source), local_path(target)
    if local_source and local_target:
        local_source.rename(local_target)
        return
    # File by file, because fsspec's own move asks a bucket to copy the folders too, which it may refuse.
    for name in file_sizes(source):
        clone_file(f"{source}/{name}", f"{target}/{name}")
    remove(source)


def clone_file(source: str, target: str) -> None:
    """Copies a file that will never change. On a local disk that is a hard link, which is instant and free."""
    local_source, local_target = local_path(source), local_path(target)
    if local_source and local_target:
        local_target.parent.mkdir(parents=True, exist_ok=True)
        local_target.hardlink_to(local_source)
        return
    filesystem, path = url_to_fs(source)
    filesystem.cp_file(path, url_to_fs(target)[1])


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
