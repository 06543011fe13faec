"""Defines the base class of the spec's sections, their shared field types, and the wording of their errors."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from runtime.errors import InputError
from runtime.plugins import Registry
from runtime.spec.counterparts import explain
from runtime.spec.mistakes import NAME_PATTERN, mistakes_by_setting
from runtime.spec.references import check_function, is_reference

Name = Annotated[str, Field(pattern=NAME_PATTERN, max_length=64)]
# How alike two keys must be for one to count as a slip for the other, from 0 to 1.
LIKENESS = 0.75
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Section(BaseModel):
    """A block of settings. The docstring under each field is its help text in the form and the docs."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict) and (unknown := [key for key in values if key not in cls.model_fields]):
            raise ValueError(" ".join(f"unknown key '{key}'. {cls._advice(str(key), values[key])}" for key in unknown))
        return values

    @classmethod
    def _advice(cls, key: str, value: Any) -> str:
        """Says what an unknown key may mean: a setting of another section, of this one, or of verl or TRL."""
        from runtime.spec.misplaced import places_for  # It reads the whole schema, which is built on this class.

        translation = explain(key, value)
        # Titles count too, so `learning_rate` finds `lr`.
        titled = {
            field.title.lower().replace(" ", "_"): name for name, field in cls.model_fields.items() if field.title
        }
        own = titled | {name: name for name in cls.model_fields}
        # verl has a block named `data` too, and the keys inside it show whose it is.
        is_their_block = isinstance(value, dict) and translation
        if key not in own and not is_their_block and (places := places_for(key, cls)):
            return f"It belongs in another section. Did you mean {places}?"
        # Two letters that have changed places leave a short name, such as `lr`, with little likeness.
        jumbled = [name for name in own if sorted(name) == sorted(key)]
        if near := get_close_matches(key, own, n=1, cutoff=0.8 if translation else LIKENESS) or jumbled:
            return f"Did you mean '{own[near[0]]}'? {translation}".rstrip()
        if translation:
            return translation
        if places := places_for(key, cls, LIKENESS):
            return f"Did you mean {places}?"
        return f"Choose from: {', '.join(cls.model_fields)}." if cls.model_fields else "It takes no settings."

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_odd_values(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        # YAML 1.1, which PyYAML follows, makes false of `off`.
        if isinstance(value, bool) and (word := "on" if value else "off") in _words_of(annotation):
            return word
        # Pydantic would read `true` as 1.
        if isinstance(value, bool) and annotation is not bool:
            raise ValueError(f"expected a number or text, got {value}.")
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and UNSTORABLE.search(text):
                raise ValueError(f"{text!r:.80} has a character that cannot be stored.")
        return value


def _words_of(annotation: Any) -> set[str]:
    """Returns the literal texts that a type allows."""
    if isinstance(annotation, str):
        return {annotation}
    return {word for part in get_args(annotation) for word in _words_of(part)}


class NamedIn(AfterValidator):
    """Marks a string as the name of something in a registry."""

    registry: Registry

    def __init__(self, registry: Registry, or_code: Callable[[str], object] | None = None) -> None:
        """`or_code` checks a reference to the user's own code, if one may stand here."""

        def check(name: str) -> str:
            (or_code if or_code and is_reference(name) else registry.check)(name)
            return name

        super().__init__(check)
        object.__setattr__(self, "registry", registry)


Function = Annotated[str, AfterValidator(check_function)]


def as_list(value: Any) -> Any:
    """Wraps a lone string in a list, and returns any other value as it is."""
    return [value] if isinstance(value, str) else value


S = TypeVar("S", bound=BaseModel)


def validate(section: type[S], values: Any) -> S:
    """Builds a section from values, or raises an InputError that lists the problems."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        refusal = InputError(describe(error))
        refusal.by_setting = mistakes_by_setting(error)
        raise refusal from None


def describe(error: ValidationError) -> str:
    """Returns a validation error as one line for each problem, starting with the dotted path of the setting."""
    lines = []
    for problem in error.errors():
        match problem["type"]:
            case "value_error":
                text = str(problem["ctx"]["error"])
            case "missing":
                text = "this is required."
            case "model_type":
                text = f"expected a block of keys and values, got {problem['input']!r:.80}."
            case "string_pattern_mismatch" if problem["ctx"]["pattern"] == NAME_PATTERN:
                text = f"use letters, digits, '.', '_' and '-' only, got {problem['input']!r:.80}."
            case _:
                text = f"{problem['msg']}, got {problem['input']!r:.80}."
        path = ".".join(map(str, problem["loc"]))
        lines.append(f"{path}: {text}" if path else text[0].upper() + text[1:])
    return "\n".join(lines)
