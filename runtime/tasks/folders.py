"""Chooses the files that hold the wanted split, in a Hub repository, a `save_to_disk` folder or loose shards."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import PurePosixPath
from typing import Any

from fsspec.utils import glob_translate

from runtime.errors import suggest
from runtime.spec.yaml_text import load_yaml
from runtime.tasks.names import first_of
from runtime.tasks.rows import FileError, Request, Undecided

DATA_ENDINGS = (".jsonl", ".json", ".ndjson", ".csv", ".tsv", ".xlsx", ".xlsm", ".parquet", ".pq", ".arrow")
NOT_DATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "config.json")
SPLIT_WORDS = {
    **{"train": "train", "training": "train", "test": "test", "testing": "test", "eval": "test"},
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
}
HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/|~\$)")
# These come with a dataset, and are none of its text.
PAPERWORK = re.compile(r"readme|licen[cs]e|citation|.*\.(png|jpe?g)$", re.IGNORECASE)
SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})")
# For each subset, the files of each split.
Layout = dict[str, dict[str, list[str]]]


def choose_files(names: Collection[str], read: Callable[[str], bytes], request: Request) -> list[str]:
    """Returns the data files of the requested subset and split, or raises FileError.

    `names` are paths inside the folder. Nothing else is ever chosen, whatever its README says.
    """
    names = sorted((name for name in names if not HIDDEN.search(name)), key=_in_number_order)
    if request.wants_documents and (texts := _text_files(names, request)):
        return texts
    layout, default = _saved(names, read), "default"
    if not layout and "README.md" in names:
        layout, default = _declared(names, read("README.md"))
    if not (layout := layout or _by_name(names)):
        raise FileError(f"holds no data file. Those end in {', '.join(DATA_ENDINGS)}, with or without .gz.")
    splits = pick(layout, "subset", request.reading.subset, default, request)
    if not (files := pick(splits, "split", request.reading.split, "train", request)):
        raise FileError("lacks the files that its README.md lists.")
    if len({_ending(file) for file in files}) > 1:
        raise FileError(f"has files of several formats, which may be copies: {', '.join(files):.300}. Name one.")
    _check_shards(files)
    return files


def pick(choices: dict[str, Any], what: str, wanted: str | None, default: str, request: Request) -> Any:
    """Returns the subset or split that is wanted, or else the only one, or else the default."""
    if wanted:
        if name := first_of([wanted], list(choices)):
            return choices[name]
        raise FileError(f"has no {what} '{wanted}'. {suggest(wanted, choices)}")
    if len(choices) == 1:
        return next(iter(choices.values()))
    if default not in choices:
        raise FileError(f"has several {what}s. Set '{what}' to one of: {', '.join(choices):.1000}.", Undecided)
    others = ", ".join(f"'{name}'" for name in choices if name != default)
    request.note(f"The {what} '{default}' was read, and not {others:.300}. Set '{what}' to read another.")
    return choices[default]


def _text_files(names: list[str], request: Request) -> list[str]:
    """Returns the files that are each a document. There are none if the folder is mostly tables, whose rows are."""
    others = [name for name in names if _ending(name) not in DATA_ENDINGS]
    texts = [name for name in others if not PAPERWORK.match(name)]
    if any(map(is_data, names)) and len(texts) <= sum(map(is_data, names)):
        if texts:
            request.note(f"Its tables were read, and not its other files: {', '.join(texts):.300}.")
        return []
    # A repository's tests are not a split, but the files of a corpus that are all named for one are.
    if texts and all(_split_of(name) for name in texts):
        return pick(_by_split(texts), "split", request.reading.split, "train", request)
    if request.reading.split or request.reading.subset:
        raise FileError("holds text files with no splits or subsets. Remove that setting, or name a folder inside it.")
    return names


def _saved(names: list[str], read: Callable[[str], bytes]) -> Layout:
    """Returns the layout of a folder that `save_to_disk` wrote, or an empty one for any other folder.

    It goes by the shards that `state.json` lists, since the caches of later `map` calls may lie beside them.
    """
    splits = {}
    for name in (name for name in names if re.fullmatch(r"([^/]+/)?state\.json", name)):
        folder = name.removesuffix("state.json")
        if not any(other.startswith(folder) and other.endswith(".arrow") for other in names):
            continue
        try:
            files = [folder + shard["filename"] for shard in json.loads(read(name))["_data_files"]]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise FileError(f"has a {name} that is not as `save_to_disk` writes it.") from None
        if missing := set(files).difference(names):
            raise FileError(f"lacks {min(missing)}, which {name} lists. Copy the whole folder.")
        splits[folder.rstrip("/") or "train"] = files
    return {"default": splits} if splits else {}


def _declared(names: list[str], readme: bytes) -> tuple[Layout, str]:
    """Returns the layout that a dataset card's `configs` declare, and the name of the default subset."""
    card = re.match(rb"(?:\xef\xbb\xbf)?\s*---\s*\n(.*?)\n---", readme, re.DOTALL)
    # Only that block: the rest of a card can be megabytes of figures.
    block = re.search(rb"^configs:.*?(?=^\w|\Z)", card[1], re.DOTALL | re.MULTILINE) if card else None
    layout, default = Layout(), "default"
    try:
        configs = load_yaml(block[0], "README.md")["configs"] if block else []
        for config in configs:
            subset, folder = str(config.get("config_name", "default")), str(config.get("data_dir") or ".")
            default = subset if config.get("default") else default
            splits = layout[subset] = defaultdict(list)
            if "data_files" not in config:
                splits |= _by_split(_matching(names, PurePosixPath(folder, "**")))
            for entry in _listed(config.get("data_files", [])):
                split, paths = (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
                for path in _listed(paths):
                    splits[str(split)] += _matching(names, PurePosixPath(folder, path))
    except (AttributeError, KeyError, TypeError, ValueError, re.error):
        raise FileError("has a README.md whose 'configs' cannot be read. Name one of its data files.") from None
    return layout, default


def _by_name(names: list[str]) -> Layout:
    """Guesses the layout from the data files' paths. A top folder whose files name a split is a subset."""
    subsets, files = defaultdict[str, list[str]](list), list(filter(is_data, names))
    for name in files:
        top, _, rest = name.partition("/")
        subsets[top if _split_of(rest) and not _split_of(top) and top != "data" else "default"].append(name)
    return {subset: _by_split(members) for subset, members in subsets.items()}


def _by_split(files: list[str]) -> dict[str, list[str]]:
    """Groups files by the split that their paths name. If none names one, all are for training."""
    splits = defaultdict[str, list[str]](list)
    for name in files:
        splits[_split_of(name) or "other"].append(name)
    return {"train": files} if list(splits) == ["other"] else splits


def _split_of(name: str) -> str | None:
    """Returns the split that a file's path names, or None."""
    if shard := SHARD.match(PurePosixPath(name).name) if name.startswith("data/") else None:
        return shard[1]  # As `push_to_hub` names them, whatever the split is called.
    return next(
        (SPLIT_WORDS[word] for word in reversed(re.split("[^a-z]+", name.lower())) if word in SPLIT_WORDS), None
    )


def _check_shards(files: list[str]) -> None:
    """Raises FileError if a set of shards named like `train-00000-of-00004` is incomplete."""
    sets = defaultdict[tuple[str, int], list[str]](list)
    for shard in filter(None, map(SHARD.match, files)):
        sets[shard[1], int(shard[2])].append(shard[0])
    for (stem, total), found in sets.items():
        if len(found) < total:
            raise FileError(f"has {len(found)} of the {total} shards of {stem}. Fetch the rest, or name one file.")


def _matching(names: list[str], pattern: PurePosixPath) -> list[str]:
    """Returns the data files whose paths match a glob pattern."""
    matches = re.compile(glob_translate(str(pattern))).match
    return [name for name in names if is_data(name) and matches(name)]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_data(name: str) -> bool:
    """Says whether a file in a folder is read for rows, going by its name."""
    return _ending(name) in DATA_ENDINGS and PurePosixPath(name).name not in NOT_DATA


def _ending(name: str) -> str:
    """Returns a file's ending in lower case, not counting `.gz`."""
    return PurePosixPath(name.lower().removesuffix(".gz")).suffix


def _in_number_order(name: str) -> str:
    """Returns a sort key that puts `part-2` before `part-10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
