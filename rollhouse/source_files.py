"""Says which files of a project's folder count as its code, and which of those may leave this machine."""

import os
import subprocess
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from rollhouse.errors import InputError

LARGEST_DATA_FILE = 2**20
# A folder that holds one of these is an environment or a run's output, and not source.
NOT_SOURCE = {"pyvenv.cfg", "conda-meta", "events.jsonl", "model.safetensors", "secret_key"}
# The usual names of files that hold keys. Python files are code, whatever they are called.
SECRET_NAMES = (
    "*.env", "*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.ppk", "*.kdbx", "*.token", "*.tfvars", "*.tfstate",
    "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "_netrc", "kubeconfig", "token", "token.txt", "token.json",
    "*credentials*", "*secret*", "*api_key*", "*api-key*", "*apikey*", "*password*", "service?account*.json",
)  # fmt: skip


def source_files(folder: Path) -> Iterator[Path]:
    """Leaves out hidden files, which may be secrets; links out of the folder; and large files but for Python."""
    for parent, folders, names in os.walk(folder):
        if Path(parent) != folder and NOT_SOURCE.intersection([*folders, *names]):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__", "node_modules")))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            is_inside = path.is_file() and path.resolve().is_relative_to(folder.resolve())
            if is_inside and (path.suffix == ".py" or path.stat().st_size <= LARGEST_DATA_FILE):
                yield path


def files_to_send(folder: Path) -> tuple[list[str], list[str]]:
    """Returns the names of the source files that may be uploaded, and of those that are withheld.

    A file is withheld if Git ignores it or it is named like a secret. A link is also judged by what it points to.
    """
    folder = folder.resolve()
    targets = {_name_in(folder, path): _name_in(folder, path.resolve()) for path in source_files(folder)}
    names = {*targets, *targets.values()}
    private = _ignored_by_git(folder, names) | set(filter(_looks_secret, names))
    withheld = [name for name, target in targets.items() if name in private or target in private]
    return sorted(targets.keys() - withheld), withheld


def _name_in(folder: Path, path: Path) -> str:
    return path.relative_to(folder).as_posix()


def _looks_secret(name: str) -> bool:
    parts = name.lower().split("/")
    if any(part.startswith(".") for part in parts):
        return True
    return not name.endswith(".py") and any(fnmatch(part, pattern) for part in parts for pattern in SECRET_NAMES)


def _ignored_by_git(folder: Path, names: set[str]) -> set[str]:
    """Asks Git, which alone knows all the rules: those of parent folders, of the repository, and of the user."""
    with TemporaryDirectory() as scratch:
        place = []
        # A project that is in no repository may still have a .gitignore.
        if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
            _git(folder, ["init", "--bare", "--quiet", scratch])
            place = [f"--git-dir={scratch}", f"--work-tree={folder}"]
        # The leading ./ keeps a name that starts with a colon from being read as a pattern.
        asked = b"".join(os.fsencode(f"./{name}\0") for name in names)
        ignored = _git(folder, [*place, "check-ignore", "--no-index", "--stdin", "-z"], asked)
    return {os.fsdecode(name).removeprefix("./") for name in ignored.split(b"\0") if name}


def _git(folder: Path, arguments: list[str], given: bytes = b"") -> bytes:
    try:
        result = subprocess.run(["git", *arguments], cwd=folder, input=given, capture_output=True)
    except FileNotFoundError:
        raise InputError("Uploading code needs Git, to tell which files are ignored. Install it.") from None
    # check-ignore exits with 1 when it finds nothing ignored.
    if result.returncode > 1:
        complaint = result.stderr.decode(errors="replace").strip()
        raise InputError(f"Git cannot tell which files of {folder} are ignored, so nothing was sent: {complaint}")
    return result.stdout
