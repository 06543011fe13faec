"""Limits the code that a spec sent over HTTP may run to what an admin allows: the code folders, and uploads."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from django.conf import settings

from runtime.environments.loading import make_registered
from runtime.errors import InputError
from runtime.rules.builtin import OwnFunction
from runtime.spec import RunSpec
from runtime.spec.penalties import Binding
from runtime.spec.references import Reference, is_reference
from runtime.spec.sources import EnvironmentSpec
from runtime.spec.tasks import TaskSpec
from runtime.storage.code_snapshot import Snapshot, list_choices, list_errors
from runtime.usercode import pinning

Spec = TypeVar("Spec", RunSpec, TaskSpec)
# What `rollhouse init` calls a project's spec.
PROJECT_SPEC = "run.yaml"


@dataclass(frozen=True)
class Project:
    """A folder of users' code that this server may run, with a snapshot of its files."""

    folder: Path
    snapshot: Snapshot

    def describe(self) -> dict[str, Any]:
        """Returns the folder, the digest of its Python, and what it defines that a spec can name, as JSON data."""
        defines = [{"reference": str(reference), "kind": kind} for reference, kind in list_choices(self.snapshot)]
        digest = self.snapshot.python_digest
        return {"folder": str(self.folder), "python_digest": digest, "defines": defines, "errors": self.errors}

    @property
    def errors(self) -> dict[str, str]:
        """Why each of its Python files that cannot be parsed is not valid, by the file's name."""
        return list_errors(self.snapshot)


def code_store() -> str:
    """Returns the URL under which snapshots of users' code are stored."""
    return f"{settings.ARTIFACTS_URL}/code"


def pin_code(spec: Spec) -> Spec:
    """Ties a spec to a snapshot of its code, which is stored already or lies in a folder that this server may run."""
    spec = pinning.pin_code(spec, code_store(), _check_folder, settings.CODE_MODULES)
    # This is the server's boundary, so it goes by the spec's own list of all the code that it names.
    snapshot = _snapshot_of(spec)
    for reference in spec.references():
        snapshot.check(reference, settings.CODE_MODULES)
    return spec


def with_current_code(spec: RunSpec) -> dict[str, None]:
    """Returns the overrides that give a spec its code as it is now. Uploaded code has no folder here, so it stays."""
    return {"code.hash": None} if spec.code.folder else {}


def check_rules(spec: RunSpec, bindings: list[Binding]) -> None:
    """Raises InputError if a binding's rule names a function that the run's snapshot of its code does not allow."""
    for rule in (binding.rule for binding in bindings if isinstance(binding.rule, OwnFunction)):
        check_rule(spec, rule)


def check_rule(spec: RunSpec, rule: OwnFunction) -> None:
    """Raises InputError if the run's snapshot of its code does not allow the rule's function."""
    snapshot = _snapshot_of(spec)
    try:
        snapshot.check(Reference.parse(rule.function), settings.CODE_MODULES)
    except InputError as error:
        raise InputError(f"{error} A run keeps the code that it began with; fork it to give it new code.") from None


def check_reach(environment: EnvironmentSpec) -> None:
    """Raises InputError if an environment's options name an address or code that an admin has not allowed."""
    if environment.reward or is_reference(environment.kind):
        return
    reach = make_registered(environment).reach()
    for url in reach.urls:
        if url not in settings.ENVIRONMENT_URLS:
            raise InputError(f"This server may not contact {url}. Have an admin add it to ROLLHOUSE_ENVIRONMENT_URLS.")
    for path in reach.code_paths:
        _check_folder(path)
    if reach.unchecked_options:
        raise InputError(
            f"environment.options.{reach.unchecked_options[0]} can name any code or address, so this server does not "
            "take it from a spec. Put it in a file under one of the server's code folders, and give that file's path."
        )


def list_projects(also: str | None = None) -> list[Project]:
    """Returns the projects in `project_folders`. The folder `also` comes first, if this server may run code from it."""
    asked = [Path(also)] if also and _may_run(also) and Path(also).is_dir() else []
    projects = []
    for folder in dict.fromkeys([*asked, *project_folders()]):
        # One that is too large is refused, with the reason, when a spec names it.
        with suppress(InputError):
            projects.append(Project(folder, Snapshot.of(folder)))
    return projects


def project_folders() -> list[Path]:
    """Returns each code folder, and each folder directly in one, that holds Python or a run.yaml.

    A folder with a run.yaml is also found one level deeper, where a team keeps a folder for each person.
    """
    patterns = ("*.py", PROJECT_SPEC, "*/*.py", f"*/{PROJECT_SPEC}", f"*/*/{PROJECT_SPEC}")
    found = (file for root in settings.CODE_ROOTS for pattern in patterns for file in sorted(root.glob(pattern)))
    return [folder for folder in dict.fromkeys(file.parent for file in found) if is_in_a_project(folder)]


def is_in_a_project(path: Path) -> bool:
    """Returns whether a file or a folder lies under a code folder, and is not hidden there."""
    real = path.resolve()
    inside = (real.relative_to(root) for root in settings.CODE_ROOTS if real.is_relative_to(root))
    return any(not any(part.startswith(".") for part in rest.parts) for rest in inside)


def _snapshot_of(spec: RunSpec | TaskSpec) -> Snapshot:
    return Snapshot.load(code_store(), spec.code.hash) if spec.code.hash else Snapshot({})


def _may_run(folder: str) -> bool:
    is_plain = folder.startswith("/") and folder.isprintable()
    return is_plain and any(Path(folder).resolve().is_relative_to(root) for root in settings.CODE_ROOTS)


def _check_folder(folder: str) -> None:
    if not _may_run(folder):
        raise InputError(
            f"This server may not run code from {folder}. Have an admin start it with --code and that folder, "
            "or one above it."
        )
