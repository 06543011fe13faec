"""The folder of files that a stored dataset version carries for its tasks, such as their repositories.

It is stored as one tar file, since a bucket and a backup would keep neither links nor modes. A machine unpacks it into
its home when a task first needs it.
"""

import shutil
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

import fsspec
from filelock import FileLock

from runtime.spec import RunSpec
from runtime.spec.loading import Spec
from runtime.spec.sources import EnvironmentSpec, SourceSpec
from runtime.storage import artifacts
from runtime.storage.home import home

ARCHIVE = "files.tar"
# The folder of the home that holds the unpacked copies.
UNPACKED = "task-files"
# In `environment.folder`, it comes before the URL of a dataset version. No user's spec has it, as theirs are paths.
STORED = "dataset:"


@dataclass(frozen=True)
class StoredFiles:
    """The files of the dataset version that is stored at `dataset_url`."""

    dataset_url: str

    @classmethod
    def named_by(cls, environment: EnvironmentSpec) -> Self | None:
        """Returns the stored files that `given_to` has made an environment's folder, if it has."""
        folder = environment.folder or ""
        return cls(folder.removeprefix(STORED)) if folder.startswith(STORED) else None

    @property
    def url(self) -> str:
        return f"{self.dataset_url}/{ARCHIVE}"

    @property
    def path_in_home(self) -> str:
        """Where a machine keeps its unpacked copy. The nodes of a cluster may work for more than one store."""
        return f"{UNPACKED}/{sha256(self.dataset_url.encode()).hexdigest()[:16]}"

    def exist(self) -> bool:
        """Says whether the version has files."""
        return artifacts.exists(self.url)

    def size(self) -> int | None:
        """Returns the bytes that they take in the store, or None if the version has no files."""
        filesystem, path = fsspec.url_to_fs(self.url)
        return filesystem.size(path) if self.exist() else None

    def pack(self, folder: Path) -> None:
        """Stores all that a folder holds as the version's files."""
        with artifacts.writing_file(self.url) as file, tarfile.open(file, "w") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)

    def clone_from(self, other: "StoredFiles") -> None:
        """Takes over the files of another version, if it has any. On a local disk, the two then share them."""
        if other.exist() and not self.exist():
            artifacts.clone_file(other.url, self.url)

    def given_to(self, environment: EnvironmentSpec) -> EnvironmentSpec:
        """Returns the environment with these files as its folder, in whichever process it is opened."""
        return environment.model_copy(update={"folder": f"{STORED}{self.dataset_url}"})

    def unpacked(self) -> Path:
        """Returns this machine's copy of the files, and unpacks them first if it has none."""
        folder = home() / self.path_in_home / "files"
        if not folder.exists():
            with FileLock(folder.with_name("lock")):
                if not folder.exists():  # Another process may have done it meanwhile.
                    self._unpack(folder)
        return folder

    def remove_unpacked(self) -> None:
        """Removes this machine's copy of the files, if it has one."""
        artifacts.remove(str(home() / self.path_in_home))

    def _unpack(self, folder: Path) -> None:
        draft = folder.with_name("draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            with fsspec.open(self.url, "rb") as stored, tarfile.open(fileobj=stored) as archive:
                archive.extractall(draft, filter=_within_folder)
        except (OSError, tarfile.TarError) as error:
            raise ValueError(f"the dataset's files, {self.url}, cannot be unpacked: {error}") from None
        draft.rename(folder)


def with_dataset_files(spec: Spec, dataset_urls: Mapping[str, str]) -> Spec:
    """Returns the spec in which each source or set whose dataset has files takes those as its `environment.folder`."""
    stored = {name: files for name, url in dataset_urls.items() if (files := StoredFiles(url)).exist()}
    if not stored:
        return spec
    environments = {
        source.name: stored[source.name].given_to(source.environment)
        for source in spec.all_sources
        if source.name in stored
    }

    def changes_to(name: str) -> dict[str, EnvironmentSpec]:
        return {"environment": environments[name]} if name in environments else {}

    sources: list[SourceSpec] = [source.model_copy(update=changes_to(source.name)) for source in spec.sources]
    if not isinstance(spec, RunSpec):
        return spec.model_copy(update={"sources": sources})
    sets = [one.model_copy(update=changes_to(one.name)) for one in spec.evaluation.sets]
    return spec.model_copy(update={"sources": sources, "evaluation": spec.evaluation.model_copy(update={"sets": sets})})


def _within_folder(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """Lets nothing be written outside the folder. A link may point anywhere, as it is followed only in a sandbox."""
    return tarfile.tar_filter(member, folder) if member.issym() else tarfile.data_filter(member, folder)
