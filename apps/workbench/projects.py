"""Ties a spec that names its files by relative paths to the project on this server that has those files."""

from os.path import exists
from pathlib import Path

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.runs.services.code import PROJECT_SPEC, is_in_a_project, project_folders
from runtime.spec import RunSpec
from runtime.spec.loading import locate_data


def project_specs(user: User) -> list[Path]:
    """Returns the run.yaml of each project in the server's code folders."""
    require(user, Role.OPERATOR)
    files = (folder / PROJECT_SPEC for folder in project_folders())
    return [file for file in files if file.is_file() and is_in_a_project(file)]


def relative_files(spec: RunSpec) -> list[str]:
    """Returns the data and code files that a spec names from its own folder, which the server does not know."""
    paths = [source.data.path for source in spec.all_sources if source.data.path]
    # A name on the Hub is no file.
    paths = [path for path in paths if "://" not in locate_data(path, Path("/nowhere"))]
    code = spec.code
    if not code.hash and not (code.folder or "").startswith("/"):
        paths += [str(Path(code.folder or "", one.place)) for one in spec.references() if one.is_file]
    return [path for path in dict.fromkeys(paths) if not path.startswith(("/", "~"))]


def folders_with(files: list[str]) -> list[Path]:
    """Returns the projects that have all of these files."""

    def has(folder: Path, name: str) -> bool:
        # os.path's test, because it answers no to a name that is too long for a file, where Path's raises.
        return name.isprintable() and exists(folder / name) and is_in_a_project(folder / name)  # noqa: PTH110

    return [folder for folder in project_folders() if all(has(folder, name) for name in files)]
