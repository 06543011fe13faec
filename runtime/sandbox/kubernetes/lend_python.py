"""Copies as much of this Python as the supervisor needs into a folder. It is the program of a pod's init container.

A task's image may have no Python, and another C library, so the copy has its own loader and libraries.
"""

import importlib
import os
import shutil
import sys
from pathlib import Path

# What runtime/sandbox/inside imports, and what it takes to import that from a zip file.
MODULES = """
__future__ array collections.abc contextlib ctypes encodings.ascii encodings.cp437 errno marshal os resource select
signal socket stat struct time zipimport
"""


def lend(target: Path) -> None:
    """Fills `target` with `loader`, `bin/python3` and `lib`."""
    for name in MODULES.split():
        importlib.import_module(name)
    standard = Path(os.__file__).parent
    for module in list(sys.modules.values()):
        source = Path(getattr(module, "__file__", None) or "")
        if source.is_relative_to(standard):
            _copy(source, target / "lib" / source.relative_to(standard.parent))
    _copy(Path(sys.executable), target / "bin/python3")
    mapped = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines() if ".so" in line}
    for library in mapped:
        if library.name.startswith("ld-"):
            _copy(library, target / "loader")
        if not library.is_relative_to(standard):
            _copy_library(library, target / "lib")


def _copy_library(library: Path, folder: Path) -> None:
    """Copies a library, with the links by whose names programs ask for it."""
    _copy(library, folder / library.name)
    for link in library.parent.iterdir():
        if link.is_symlink() and link.resolve() == library:
            (folder / link.name).unlink(missing_ok=True)
            (folder / link.name).symlink_to(library.name)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


if __name__ == "__main__":
    lend(Path(sys.argv[1]))
