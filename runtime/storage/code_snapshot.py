"""Freezes a folder of code as a zip under its hash, so that editing a file changes no run."""

import ast
import io
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self
from zipfile import ZIP_DEFLATED, ZipFile

import fsspec

from rollhouse.source_files import source_files
from runtime.errors import InputError, suggest
from runtime.spec.references import Reference
from runtime.storage import artifacts

MOST_BYTES, MOST_FILES = 64 * 2**20, 5000


@dataclass(frozen=True)
class Snapshot:
    """The files of a folder of code at one moment, by their paths inside it."""

    files: Mapping[str, bytes]

    @classmethod
    def of(cls, folder: Path, ending: str = "") -> Self:
        """Reads a folder's source files, or those with this ending. Raises InputError if it is missing or too large."""
        if not folder.is_dir():
            raise InputError(f"code.folder: there is no folder {folder}.")
        files, size = {}, 0
        for path in (path for path in source_files(folder) if path.name.endswith(ending)):
            files[path.relative_to(folder).as_posix()] = content = _read(path)
            if (size := size + len(content)) > MOST_BYTES or len(files) > MOST_FILES:
                raise InputError(
                    f"{folder} holds over {MOST_FILES:,} files or {MOST_BYTES // 2**20} MB, which is too much to copy "
                    "for each run. Put the code in a folder of its own, and name that as code.folder."
                )
        return cls(files)

    @classmethod
    def load(cls, store: str, digest: str) -> Self:
        """Reads the snapshot with this digest from a store, or raises InputError."""
        try:
            with fsspec.open(f"{store}/{digest}.zip") as file, ZipFile(file) as archive:
                return cls({name: archive.read(name) for name in archive.namelist()})
        except FileNotFoundError:
            raise InputError(
                f"There is no snapshot {digest} here. Clear code.hash to take the code as it is."
            ) from None

    @property
    def digest(self) -> str:
        """A hash of the files' names and contents, under which the snapshot is stored."""
        listing = (f"{name}\0{sha256(content).hexdigest()}\n" for name, content in sorted(self.files.items()))
        return sha256("".join(listing).encode(errors="replace")).hexdigest()[:16]

    @property
    def python_digest(self) -> str:
        """The digest of the Python files alone. It tells whether two machines have the same code, data aside."""
        return Snapshot({name: content for name, content in self.files.items() if name.endswith(".py")}).digest

    def save(self, store: str) -> None:
        """Writes the snapshot to a store, as a zip that is named by its digest."""
        buffer = io.BytesIO()
        with ZipFile(buffer, "w", ZIP_DEFLATED) as archive:
            for name, content in self.files.items():
                archive.writestr(name, content)
        artifacts.write_atomically(f"{store}/{self.digest}.zip", buffer.getvalue())

    def unpack(self, folder: Path) -> None:
        """Writes the files into a folder."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    def file_of(self, reference: Reference) -> str | None:
        """Returns the file that a reference points to, or None for an installed module or a missing file."""
        stem = reference.place.replace(".", "/")
        candidates = [reference.place] if reference.is_file else [f"{stem}.py", f"{stem}/__init__.py"]
        return next((name for name in candidates if name in self.files), None)

    def definitions(self, file: str) -> dict[str, ast.stmt]:
        """Returns what a file defines at its top level, without running it. What it imports does not count."""
        try:
            body = ast.parse(self.files[file], file).body
        except SyntaxError as error:
            place = f"{file}, line {error.lineno}," if error.lineno else file
            raise InputError(f"{place} is not valid Python: {error.msg}.") from None
        except (ValueError, RecursionError, MemoryError) as error:
            raise InputError(f"{file} is not valid Python: {error}.") from None
        found: dict[str, ast.stmt] = {}
        for node in body:
            match node:
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                    found[name] = node
                case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                    found[name] = node
        return found

    def check(self, reference: Reference, modules: Collection[str] | None) -> None:
        """Raises InputError if a reference points to code that is missing or may not be imported.

        `modules` are the installed packages that may be named. With None any may, and names are not looked for.
        """
        if (file := self.file_of(reference)) is None:
            if reference.is_file:
                hint = suggest(reference.place, [name for name in self.files if name.endswith((".py", ".json"))])
                raise InputError(f"The run's code has no file {reference.place}. {hint}")
            if modules is not None and not any(f"{reference.place}.".startswith(f"{name}.") for name in modules):
                raise InputError(
                    f"This server may not import {reference.place}. Put the code in a file under one of its code "
                    "folders, or have an admin add the package to ROLLHOUSE_CODE_MODULES."
                )
        elif reference.name and reference.name not in (defined := self.definitions(file)) and modules is not None:
            raise InputError(f"{file} defines no '{reference.name}'. {suggest(reference.name, defined)}")


def list_choices(snapshot: Snapshot) -> Iterator[tuple[Reference, str]]:
    """Yields the references that a form can offer, each with its kind: "function", "class" or "server"."""
    for file, content in snapshot.files.items():
        if re.search(rb'"mcpServers"' if file.endswith(".json") else rb"\b(MCPServer|FastMCP)\(", content):
            if file.endswith((".json", ".py")):
                yield Reference(file, None), "server"
        elif file.endswith(".py"):
            try:
                definitions = snapshot.definitions(file)
            except InputError:
                continue  # `list_errors` reports it.
            for name, node in definitions.items():
                if not name.startswith("_") and not isinstance(node, ast.Assign | ast.AnnAssign):
                    yield Reference(file, name), "class" if isinstance(node, ast.ClassDef) else "function"


def list_errors(snapshot: Snapshot) -> dict[str, str]:
    """Returns why each Python file that cannot be parsed is not valid, by the file's name."""
    errors = {}
    for file in (name for name in snapshot.files if name.endswith(".py")):
        try:
            snapshot.definitions(file)
        except InputError as error:
            errors[file] = str(error)
    return errors


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Move it out of the code's folder.") from None
