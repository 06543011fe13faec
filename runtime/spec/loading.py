"""Turns YAML files, presets and overrides into a checked spec."""

import re
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeVar

from runtime.errors import InputError, suggest
from runtime.spec.base import validate
from runtime.spec.references import Reference
from runtime.spec.schema import RunSpec
from runtime.spec.sources import HUB_DATASETS
from runtime.spec.tasks import TaskSpec
from runtime.spec.yaml_text import dump_yaml as dump_yaml
from runtime.spec.yaml_text import load_yaml, read_yaml

PRESETS = Path(__file__).parent / "presets"
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w.%-]+)?", re.ASCII)
FILE_ENDING = re.compile(r"\.[A-Za-z]{2,7}$")
HARNESS_PATH = re.compile(r"(sources|evaluation\.sets)\.\d+\.(harness|(held_out_)?arms\.\d+)")

Spec = TypeVar("Spec", RunSpec, TaskSpec)
Expand = Callable[[Any], Any]


def parse_spec(values: Any) -> RunSpec:
    """Checks plain values as a run's spec, or raises InputError with a line for each problem."""
    return validate(RunSpec, values)


def preset_names() -> list[str]:
    """Returns the names of the presets that Rollhouse ships."""
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_preset(name: str) -> dict[str, Any]:
    """Returns a preset's values, unchecked."""
    if name not in preset_names():
        raise InputError(f"There is no preset named '{name}'. {suggest(name, preset_names())}")
    return load_yaml((PRESETS / f"{name}.yaml").read_bytes(), name)


def load_spec(file_or_preset: str, overrides: Mapping[str, Any], expand: Expand = lambda values: values) -> RunSpec:
    """Reads a spec from a file or a preset, applies the overrides, and checks it.

    Paths in a file start from its folder. Paths in overrides start from the working folder, except those of code.
    `expand` is given the values before they are checked, to replace names that only a server knows.
    """
    values, folder = read_values(file_or_preset, overrides, expand)
    return _with_code_folder(RunSpec, values, folder)


def load_task_spec(
    file_or_preset: str, overrides: Mapping[str, Any], expand: Expand = lambda values: values
) -> TaskSpec:
    """Reads a spec as `load_spec` does, but keeps and checks only its `sources` and `code`."""
    values, folder = read_values(file_or_preset, overrides, expand)
    return _with_code_folder(TaskSpec, {key: values[key] for key in TaskSpec.model_fields if key in values}, folder)


def place_in_folder(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Returns a copy of a spec's values as they would read if they were in a file in `folder`."""
    values = deepcopy(values)
    _anchor_paths(values, folder)
    return _with_code_folder(RunSpec, values, folder).model_dump(mode="json", exclude_defaults=True)


def read_values(
    file_or_preset: str, overrides: Mapping[str, Any], expand: Expand = lambda values: values
) -> tuple[dict[str, Any], Path]:
    """Returns a spec's values with their paths made absolute, and the folder in which its code is looked for."""
    path = Path(file_or_preset)
    if path.is_file():
        folder = path.resolve().parent
        values = read_yaml(path, file_or_preset)
        _anchor_paths(values, folder)
    elif file_or_preset in preset_names():
        folder = Path.cwd()
        values = load_preset(file_or_preset)
    else:
        hint = suggest(file_or_preset, preset_names())
        raise InputError(f"'{file_or_preset}' is neither a file nor the name of a preset. {hint}")
    values = expand(apply_overrides(values, overrides))
    _anchor_paths(values, Path.cwd())
    return values, folder


def _with_code_folder(kind: type[Spec], values: dict[str, Any], folder: Path) -> Spec:
    """Checks the values. If they refer to code in `folder` and name no `code.folder`, it becomes that."""
    spec = validate(kind, values)
    if spec.code.folder is None and any(_lies_in(folder, reference) for reference in spec.references()):
        return validate(kind, apply_overrides(values, {"code.folder": str(folder)}))
    return spec


def _lies_in(folder: Path, reference: Reference) -> bool:
    """Says whether a reference names code in the folder, and not an installed package."""
    top = reference.place.partition(".")[0]
    return reference.is_file or (folder / top).is_dir() or (folder / f"{top}.py").is_file()


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Reads the `KEY=VALUE` texts of `--set`. Each value is YAML."""
    return {key: load_yaml(value, f"The value of {key}") for key, value in split_assignments(assignments).items()}


def split_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Splits each `KEY=VALUE` text, and leaves the values as text."""
    texts = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"'{assignment}' is not KEY=VALUE. Write it like optimizer.lr=1e-5.")
        texts[key.strip()] = value
    return texts


def apply_overrides(values: Any, overrides: Mapping[str, Any]) -> Any:
    """Returns a copy of `values` in which each dotted path, such as `sources.0.weight`, is set."""
    if not isinstance(values, dict):
        raise InputError("A spec is a block of keys and values, with at least 'model' and 'sources'.")
    values = deepcopy(values)
    if isinstance(values.get("model"), str):
        values["model"] = {"name": values["model"]}
    if isinstance(values.get("optimizer"), str):
        values["optimizer"] = {"recipe": values["optimizer"]}
    if "steps" in overrides:
        values.pop("epochs", None)  # It would replace them.
    for path, value in overrides.items():
        *parents, last = path.split(".")
        block = values
        for depth, part in enumerate(parents, 1):
            key = _key(block, part, path)
            if isinstance(block, dict) and block.get(key) is None:
                block[key] = {}
            elif isinstance(block[key], str) and HARNESS_PATH.fullmatch(".".join(parents[:depth])):
                block[key] = {"base": block[key]}
            elif not isinstance(block[key], dict) and parents[:depth] == ["sampling", "curriculum"]:
                block[key] = {"enabled": block[key]}
            block = block[key]
        # A later path may lead into this value, and must not change the caller's own.
        block[_key(block, last, path)] = deepcopy(value)
    return values


def _key(block: Any, part: str, path: str) -> Any:
    if isinstance(block, dict):
        return part
    if not isinstance(block, list):
        raise InputError(f"Cannot set {path}: '{part}' would lie inside a single value.")
    if not part.isdecimal() or int(part) >= len(block):
        raise InputError(f"Cannot set {path}: '{part}' must be a position in a list of {len(block)}, counted from 0.")
    return int(part)


def source_blocks(values: Any) -> list[dict[str, Any]]:
    """Returns the blocks of a spec's sources and then of its evaluation sets, to be changed in place.

    They are in the order of `all_sources`. Values of the wrong shape are left out, for the schema to report.
    """
    blocks = []
    match values:
        case {"sources": [*sources]}:
            blocks += sources
    match values:
        case {"evaluation": {"sets": [*sets]}}:
            blocks += sets
    return [block for block in blocks if isinstance(block, dict)]


def locate_data(path: str, folder: Path) -> str:
    """Returns a URL or an absolute path for a dataset.

    `OWNER/NAME` is on the Hub, unless `folder` has an `OWNER` in it or the text looks like a file's name.
    """
    if "://" in path or "\0" in path:
        return path
    if HUB_NAME.fullmatch(path) and not FILE_ENDING.search(path) and not (folder / path.partition("/")[0]).exists():
        return HUB_DATASETS + path
    return str((folder / Path(path).expanduser()).resolve())


def _anchor_paths(values: Any, folder: Path) -> None:
    """Makes paths absolute. Values of the wrong shape are left for the schema to report."""
    match values:
        case {"model": {"name": str(name)} as model} if (folder / Path(name).expanduser()).is_dir():
            model["name"] = str((folder / Path(name).expanduser()).resolve())
        case {"model": str(name)} if (folder / Path(name).expanduser()).is_dir():
            values["model"] = str((folder / Path(name).expanduser()).resolve())
    match values:
        case {"code": {"folder": str(name)} as code}:
            code["folder"] = str((folder / Path(name).expanduser()).resolve())
    for source in source_blocks(values):
        match source:
            case {"data": {"path": str(path)} as data}:
                data["path"] = locate_data(path, folder)
        match source:
            case {"environment": {"folder": str(name)} as environment}:
                environment["folder"] = str((folder / Path(name).expanduser()).resolve())
        match source:
            case {"environment": {"kind": "verifiers", "options": dict(options)}}:
                for key in ("venv", "config"):
                    if isinstance(options.get(key), str):
                        options[key] = str((folder / Path(options[key]).expanduser()).resolve())
        match source:
            case {"objective": {"teacher": str(name)} as goal} if (folder / Path(name).expanduser()).is_dir():
                goal["teacher"] = str((folder / Path(name).expanduser()).resolve())
