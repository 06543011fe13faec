"""Stores code that a user sends from their own machine. Only those to whom an admin gave that right may."""

from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from django.core.exceptions import PermissionDenied

from apps.accounts.models import Role, User
from apps.accounts.services import record_change, require
from apps.common.names import clean_name
from apps.runs.services.code import code_store
from rollhouse.code_upload import check_size
from runtime.errors import InputError
from runtime.storage.code_snapshot import Snapshot

# In bytes. The first is what file systems allow, and the second leaves room for the folder that it is unpacked in.
LONGEST_PART = 255
LONGEST_PATH = 1024


def may_upload_code(user: User) -> bool:
    """Returns whether the user has the right to upload code, and the role that it needs."""
    return user.may_upload_code and user.has_role(Role.OPERATOR)


def require_upload_right(actor: User) -> None:
    """Raises PermissionDenied unless the actor may upload code."""
    require(actor, Role.OPERATOR)
    if not may_upload_code(actor):
        raise PermissionDenied(
            f"{actor} may not upload code. An admin can allow it on the Users page, or with "
            f"`rollhouse users change {actor} --allow-code`."
        )


def store_code(actor: User, name: str, files: Mapping[str, bytes]) -> Snapshot:
    """Stores files as a snapshot, which a spec can then name as its `code.hash`. `name` is for the change log."""
    require_upload_right(actor)
    name = clean_name(name, "project")
    check_size(len(files), sum(map(len, files.values())))
    _check_paths(files)
    snapshot = Snapshot(files)
    # Before the code is there to be run, so that none is ever stored without its entry.
    record_change(actor, "uploaded the code", f"{name}, as the snapshot {snapshot.digest}")
    snapshot.save(code_store())
    return snapshot


def _check_paths(paths: Collection[str]) -> None:
    """Refuses any path that could not be unpacked as a plain file inside the snapshot's folder."""
    for path in paths:
        parts = path.split("/")
        # This also covers `..`, and the empty first part of an absolute path.
        if any(not part or part.startswith(".") for part in parts) or "\\" in path or not path.isprintable():
            raise InputError(
                f"The path {path!r:.200} cannot be uploaded. Name each file from the project's folder, with '/' "
                "between its parts, and leave out hidden files."
            )
        if len(path.encode()) > LONGEST_PATH or any(len(part.encode()) > LONGEST_PART for part in parts):
            raise InputError(f"The path {path!r:.200} is too long. Shorten it.")
        if clash := next((parent for parent in PurePosixPath(path).parents if str(parent) in paths), None):
            raise InputError(f"'{clash}' is given both as a file and as a folder. Rename one.")
