"""Checks the paths that a model gives to files, before anything is written under them."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from runtime.environments.general.rubric import ANSWER
from runtime.rules.suspicion import inspect_path
from runtime.synthesis.funnel import Dropped

# No name starts with a dot or a dash, and none has a character that a pattern of names would read.
NAME = re.compile(r"\w[\w .,()&+-]{0,59}")
MOST_FOLDERS = 4
BINARY = {".xlsx", ".xls", ".ods", ".docx", ".doc", ".odt", ".pptx", ".pdf", ".png", ".jpg", ".zip", ".db", ".sqlite"}


def check_paths(paths: Sequence[str]) -> None:
    """Raises Dropped unless these can all be text files of one workspace."""
    # Some file systems do not tell upper case from lower.
    folded = [path.casefold() for path in paths]
    for path, own in zip(paths, folded, strict=True):
        names = path.split("/")
        if len(names) > MOST_FOLDERS + 1 or not all(NAME.fullmatch(name) for name in names):
            raise Dropped("A path is not a plain one inside the workspace", f"{path!r} must be like 'notes/may.txt'.")
        if PurePosixPath(own).suffix in BINARY:
            raise Dropped("A file is not of a text format", f"{path} cannot be written as text.")
        if folded.count(own) > 1 or any(other.startswith(f"{own}/") for other in folded):
            raise Dropped("Two paths collide", f"{path} is there twice, or is also a folder.")
        if names[0].casefold() == ANSWER or any(inspect_path(path)):
            raise Dropped("A file is named like an answer", f"Give {path} another name.")
