"""The lists from which a source's harnesses are picked. One that is not in the library travels as JSON."""

import json
from collections.abc import Mapping
from typing import Any

from dash import dcc, stringify_id
from dash.development.base_component import Component

from apps.harnesses.expansion import LISTS
from apps.harnesses.library import Harness, find_original, without_defaults
from frontend import components as ui

LABELS = {
    "arms": (
        "Harnesses",
        "One of its own, below",
        "Of several, a hash of the step and the task puts each group on one. A custom one is edited in the YAML.",
    ),
    "held_out_arms": (
        "Held-out harnesses",
        "None",
        "Never trained on. Each evaluation also scores the tasks on these.",
    ),
}


def render(prefix: str, source: Mapping[str, Any], library: list[Harness]) -> tuple[list[Component], dict[str, Any]]:
    """The two lists, and the settings of the source's own harness, which are empty if it picks any."""
    short, own = shortened(source), source.get("harness", {})
    if isinstance(short.get("harness"), str):
        short, own = short | {"arms": [short["harness"]]}, {}
    return [_picker(prefix, key, short.get(key, []), library) for key in LISTS], without_defaults(own)


def read(prefix: str, entries: Mapping[str, Any], source: dict[str, Any]) -> dict[str, Any]:
    """`source`, with what was picked for it."""
    arms, held_out = ([json.loads(value) for value in entries.get(f"{prefix}picked.{key}") or []] for key in LISTS)
    if arms:
        source = {key: value for key, value in source.items() if key != "harness"}
        source |= {"arms": arms} if len(arms) > 1 else {"harness": arms[0]}
    return source | ({"held_out_arms": held_out} if held_out else {})


def shortened(source: Mapping[str, Any]) -> dict[str, Any]:
    """With a name in place of each harness that is an exact copy of one in the library."""

    def short(values: dict[str, Any]) -> Any:
        original = find_original(values)
        return original.reference if original and original.is_same_as(values) else without_defaults(values)

    lists = {key: [*map(short, source[key])] for key in LISTS if key in source}
    return {**source, **lists, **({"harness": short(source["harness"])} if "harness" in source else {})}


def _picker(prefix: str, key: str, chosen: list[Any], library: list[Harness]) -> Component:
    def label_of(entry: Any) -> str:
        return entry if isinstance(entry, str) else f"{entry.get('name', 'default')} (custom)"

    labels = {json.dumps(entry): label_of(entry) for entry in (*chosen, *(harness.reference for harness in library))}
    options: Any = [{"value": value, "label": label} for value, label in labels.items()]
    id, (title, placeholder, help) = {"setting": f"{prefix}picked.{key}"}, LABELS[key]
    values = [*map(json.dumps, chosen)]
    control = dcc.Dropdown(options, values, id=id, multi=True, placeholder=placeholder, className=f"picked-{key}")
    return ui.field(title, control, help, wide=True, labels=stringify_id(id))
