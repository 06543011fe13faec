"""Sends a project's code to a server, which keeps it as a snapshot."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from rollhouse.errors import InputError
from rollhouse.rest import RestClient
from rollhouse.source_files import files_to_send

MOST_FILES = 5000
# As base64, that much still fits the largest JSON body that a server takes.
MOST_BYTES = 32 * 2**20


def upload_code(client: RestClient, folder: Path) -> dict[str, Any]:
    """Uploads a folder's source files. Returns the snapshot's `hash`, the `files` in it, and those `withheld`."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    names, withheld = files_to_send(folder)
    if not names:
        raise InputError(
            f"{folder} has no file to upload. If it lies in a folder that Git ignores, run `git init` in it."
        )
    check_size(len(names), sum((folder / name).stat().st_size for name in names))
    try:
        files = {name: b64encode((folder / name).read_bytes()).decode() for name in names}
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Add it to .gitignore.") from None
    reply = client.post("code/", json={"name": folder.resolve().name[:100] or "code", "files": files})
    return {"hash": reply["hash"], "files": names, "withheld": withheld}


def check_size(files: int, size: int) -> None:
    """Raises InputError if that many files, or bytes in all, are too much for one upload."""
    if files > MOST_FILES or size > MOST_BYTES:
        raise InputError(
            f"The code has {files:,} files of {size / 2**20:,.0f} MB in all, and an upload may have {MOST_FILES:,} "
            f"files of {MOST_BYTES // 2**20} MB. List what the run does not need in .gitignore, or give the code a "
            "folder of its own."
        )
