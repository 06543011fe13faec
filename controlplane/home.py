"""`ROLLHOUSE_HOME`, the one folder that holds all local state. Needs no Django."""

import os
import secrets
from pathlib import Path

from filelock import FileLock


def home() -> Path:
    return Path(os.environ.get("ROLLHOUSE_HOME") or "~/.rollhouse").expanduser().resolve()


def ensure_home() -> Path:
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    return home()


def write_private(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.draft")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)


def secret_key() -> str:
    path = ensure_home() / "secret_key"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            write_private(path, secrets.token_urlsafe(50))
    return path.read_text()
