"""Finds the files that tasks name. A dataset is not trusted, so a row reaches only those in `environment.folder`."""

import os
from pathlib import Path

from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.examples import EXAMPLES
from runtime.tasks.stored_files import StoredFiles

LINK_PROBLEM = (
    "is a link that leads out of its folder, as the files in the Hub's cache are. Download the dataset with "
    "`hf download --local-dir`, or copy it with `cp -rL`"
)


def leads_out_by_link(root: Path, name: str) -> bool:
    """Says whether a name lies inside a folder as it is written, and outside it once its links are followed."""
    written = Path(os.path.normpath(root / name))
    return written.is_relative_to(root) and not written.resolve().is_relative_to(root)


def task_file(spec: EnvironmentSpec, name: str) -> Path:
    """Returns the path of a file that a task names. Raises ValueError if it is absent or lies outside the folder."""
    stored = StoredFiles.named_by(spec)
    root = stored.unpacked() if stored else Path(spec.folder or EXAMPLES / spec.kind).resolve()
    path = (root / name).resolve()
    if leads_out_by_link(root, name):
        raise ValueError(f"'{name}' {LINK_PROBLEM}")
    if not path.is_relative_to(root) or not path.exists():
        place = "under environment.folder" + (f", {root}" if spec.folder else "")
        raise ValueError(f"there is no '{name}' {'among the files of its dataset' if stored else place}")
    return path
