"""Decides which of the host's folders a sandbox sees."""

import os
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from runtime.sandbox.protocol import SandboxError
from runtime.spec.sources import EnvironmentSpec
from runtime.tasks.examples import EXAMPLES

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
CHECKOUT = Path(__file__).parents[2]


def requested_mounts(names: Sequence[str]) -> list[Path]:
    """Returns the folders that `sandbox.mounts` names. Each is shown read-only, at the same path."""
    folders = [Path(name) for name in names if name != "python"]
    for folder in folders:
        if not folder.is_absolute() or not folder.exists() or folder.resolve() == Path("/"):
            raise SandboxError(f"sandbox.mounts names '{folder}'. Give the absolute path of a folder, other than /.")
    return list(dict.fromkeys(folders + (_python_folders() if "python" in names else [])))


def first_on_path(names: Sequence[str]) -> list[str]:
    """Returns the folders that these mounts put at the start of the sandbox's PATH."""
    return [str(Path(sys.executable).parent)] if "python" in names else []


def _python_folders() -> list[Path]:
    """Returns the parts of Rollhouse's own Python that a sandbox needs.

    A whole prefix is never shown: it may be ~/.local, or hold conda's settings and its other environments.
    """
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_prefix).resolve()}
    # The interpreter may be reached through several links.
    link = Path(sys.executable)
    while link.is_symlink():
        link = Path(os.path.normpath(link.parent / link.readlink()))
        prefixes.add(link.parent.parent)
    parts = (prefix / part for prefix in sorted(prefixes) for part in ("bin", "lib", "lib64", "pyvenv.cfg"))
    return [part for part in parts if part.exists() and not any(part.is_relative_to(top) for top in SYSTEM)]


def covered(spec: EnvironmentSpec, shown: Iterable[Path]) -> list[Path]:
    """Returns each place where a private folder would appear inside one that is shown. An empty one goes on top."""
    private = [Path.home(), Path(os.environ.get("ROLLHOUSE_HOME") or "~/.rollhouse").expanduser(), EXAMPLES]
    if spec.folder:
        private.append(Path(spec.folder))
    # Once installed, the package's parent is site-packages.
    if (CHECKOUT / "pyproject.toml").exists():
        private.append(CHECKOUT)
    secrets = {folder.resolve() for folder in private if os.path.isdir(folder)}  # noqa: PTH112
    real = {folder: folder.resolve() for folder in shown}
    places = {
        folder / secret.relative_to(source)
        for folder, source in real.items()
        for secret in secrets - set(real.values())
        if secret.is_relative_to(source)
    }
    return sorted(place for place in places if places.isdisjoint(place.parents))


def installed_copies(spec: EnvironmentSpec, shown: Iterable[Path]) -> list[Path]:
    """Returns the folders and files, among those that are shown, of the packages in `sandbox.hidden_packages`."""
    return [copy for folder in shown for name in spec.sandbox.hidden_packages for copy in _copies_in(folder, name)]


@cache
def _copies_in(folder: Path, name: str) -> list[Path]:
    """Looks where pip and Debian install packages, and where pip and setuptools keep copies of their own."""
    sites = [site for depth in ("", "lib/", "local/lib/") for site in folder.glob(f"{depth}python3*/*-packages")]
    homes = [home for site in sites for home in (site, *site.glob("*/_vendor"))]
    forms = (name, f"{name}.py", f"__pycache__/{name}.*.pyc")
    return [copy for home in homes for form in forms for copy in home.glob(form) if not copy.is_symlink()]
