"""The spec's settings as plain descriptions, from which the form and the reference page are made."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator
from pydantic.fields import FieldInfo

from runtime.spec.auto import AUTO, AutoSection
from runtime.spec.base import NamedIn

Kind = Literal[
    "choice", "choices", "true or false", "integer", "number", "text", "long text", "long texts", "words", "blocks"
]
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


@dataclass(frozen=True)
class Setting:
    """One field of a section, described for the form and the reference page."""

    key: str
    title: str
    kind: Kind
    help: str
    default: Any
    required: bool
    nullable: bool
    choices: tuple[Any, ...]
    bounds: tuple[str, ...]


def settings_of(section: type[BaseModel]) -> Iterator[Setting]:
    """Yields a section's own settings, without the sections inside it."""
    nested = sections_of(section)
    follows_hardware = section.follows_hardware if issubclass(section, AutoSection) else ()
    settings = (_describe(key, field) for key, field in section.model_fields.items() if key not in nested)
    return (_with_auto(setting) if setting.key in follows_hardware else setting for setting in settings)


def sections_of(section: type[BaseModel]) -> dict[str, type[BaseModel]]:
    """Returns the sections inside a section, by key. `sources` counts as one, though it is a list of them."""
    found = {}
    for key, field in section.model_fields.items():
        inner = get_args(field.annotation)[0] if key == "sources" else field.annotation
        # With a validator in front, it may be any of several sections, so it has no fixed settings.
        is_fixed = not any(isinstance(mark, BeforeValidator) for mark in field.metadata)
        if is_fixed and isinstance(inner, type) and issubclass(inner, BaseModel):
            found[key] = inner
    return found


def _with_auto(setting: Setting) -> Setting:
    if setting.kind == "true or false":
        return replace(setting, default=AUTO, kind="choice", choices=(AUTO, "true", "false"))
    return replace(setting, default=AUTO, choices=(AUTO, *setting.choices) if setting.choices else ())


def _describe(key: str, field: FieldInfo) -> Setting:
    annotation: Any = field.annotation
    nullable = get_origin(annotation) in (Union, UnionType) and NoneType in get_args(annotation)
    annotation = get_args(annotation)[0] if nullable else annotation
    is_list = get_origin(annotation) is list
    item = get_args(annotation)[0] if is_list else annotation
    metadata = [*field.metadata, *(get_args(item)[1:] if get_origin(item) is Annotated else ())]
    item = get_args(item)[0] if get_origin(item) is Annotated else item
    choices = get_args(item) if get_origin(item) is Literal else ()
    choices = next((tuple(mark.registry.paths) for mark in metadata if isinstance(mark, NamedIn)), choices)
    is_long = field.json_schema_extra == {"multiline": True}
    kind: Kind
    if choices:
        kind = "choices" if is_list else "choice"
    elif is_list and item in (str, float):
        kind = "long texts" if is_long else "words"
    elif item is str:
        kind = "long text" if is_long else "text"
    elif item is bool:
        kind = "true or false"
    elif item in (int, float):
        kind = "integer" if item is int else "number"
    else:
        kind = "blocks"
    return Setting(
        key=key,
        title=field.title or key.replace("_", " ").capitalize(),
        kind=kind,
        help=" ".join((field.description or "").split()),
        default=None if field.is_required() else field.default,
        required=field.is_required(),
        nullable=nullable,
        choices=choices,
        bounds=tuple(
            f"{sign} {getattr(mark, name)}" for mark in metadata for name, sign in BOUNDS.items() if hasattr(mark, name)
        ),
    )
