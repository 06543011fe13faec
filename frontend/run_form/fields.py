"""The fields of the form. Each knows what it shows of a spec's values, and how to write an entry into them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from dash import dcc
from dash.development.base_component import Component
from pydantic import BaseModel

from apps.accounts.models import User
from apps.datasets.models import Dataset
from apps.datasets.selectors import ready_datasets
from frontend import code_picker, forms
from frontend.edits import as_text
from runtime.spec import RunSpec
from runtime.spec.fields import Setting, sections_of, settings_of

Values = dict[str, Any]
MISSING: Any = object()
# The numbers of the summary, in its order. Left empty, each is worked out or has its default.
NUMBERS = {
    "steps": "Steps",
    "sampling.prompts_per_step": "Prompts per step",
    "sampling.group_size": "Group size",
    "optimizer.lr": "Learning rate",
    "sampling.max_new_tokens": "Max new tokens",
    "sampling.max_context": "Max context",
    "lora.rank": "LoRA rank",
}
TOP_SECTION = "Run"


@dataclass(frozen=True)
class Offer:
    """What the user may pick from. Each list is read only if a field needs it."""

    user: User

    @cached_property
    def code(self) -> list[code_picker.Choice]:
        return code_picker.code_choices()

    @cached_property
    def datasets(self) -> list[Dataset]:
        return list(ready_datasets(self.user))


@dataclass(frozen=True)
class Field:
    """The field of one setting."""

    path: str
    setting: Setting
    # The title of the section that it is in.
    section: str

    @property
    def id(self) -> dict[str, str]:
        return {"setting": self.path}

    @property
    def is_wide(self) -> bool:
        return forms.is_wide(self.setting)

    def is_set(self, values: Values) -> bool:
        """Says whether the spec gives this setting."""
        return value_at(values, self.path) is not MISSING

    def entry(self, values: Values, offer: Offer) -> Any:
        """Returns what the control shows for these values."""
        return forms.entry_of(self.setting, value_at(values, self.path, self.setting.default))

    def write(self, values: Values, entry: Any) -> None:
        """Changes the values to say what the entry does. Raises InputError if it cannot be read."""
        value = forms.parse_entry(self.setting, entry, self.setting.title)
        if self.setting.nullable and self.setting.kind in ("integer", "number") and str(value).lower() == "none":
            value = None
        put(values, self.path, MISSING if value is None and not self.setting.nullable else value)

    def control(self, entry: Any, offer: Offer) -> Component:
        """Draws the control with this entry in it."""
        return forms.control_for(self.id, self.setting, entry)


class NumberField(Field):
    """A number of the summary. It is empty unless the spec gives it, and its placeholder shows the value in use."""

    def entry(self, values: Values, offer: Offer) -> str:
        return as_text(value_at(values, self.path, None))

    def write(self, values: Values, entry: Any) -> None:
        if not as_text(entry).strip():
            put(values, self.path, MISSING)
            return
        super().write(values, entry)
        if self.path == "steps":
            values.pop("epochs", None)  # It would replace them.


class ModelField(Field):
    """The model's name."""

    def write(self, values: Values, entry: Any) -> None:
        super().write(values, entry)
        put(values, "model.revision", MISSING)  # That was a commit of the model before.

    def control(self, entry: Any, offer: Offer) -> Component:
        hint = "owner/name on the Hub, or a folder"
        return dcc.Input(entry, id=self.id, type="text", placeholder=hint, spellCheck=False, autoComplete="off")


class CodeField(Field):
    """A setting that names the user's own code, which is picked from a list."""

    @property
    def is_wide(self) -> bool:
        return True

    def entry(self, values: Values, offer: Offer) -> Any:
        return value_at(values, self.path, self.setting.default)

    def write(self, values: Values, entry: Any) -> None:
        put(values, self.path, entry or MISSING)

    def control(self, entry: Any, offer: Offer) -> Component:
        return code_picker.dropdown(self.id, self.path, self.setting, entry, offer.code)


@cache
def run_fields() -> Sequence[Field]:
    """Returns a field for each setting that is outside the sources."""
    return list(fields_of(RunSpec, "", TOP_SECTION))


def fields_of(section: type[BaseModel], prefix: str, title: str) -> Iterator[Field]:
    """Yields a field for each setting of a section, and of the sections inside it but for `sources`."""
    for setting in settings_of(section):
        path = prefix + setting.key
        # A list with one entry leaves nothing to choose.
        if setting.kind == "choice" and len(setting.choices) == 1 and not setting.nullable:
            continue
        if path in NUMBERS:
            yield NumberField(path, replace(setting, title=NUMBERS[path]), title)
        elif path == "model.name":
            yield ModelField(path, setting, title)
        elif path.endswith(tuple(code_picker.PICKED)):
            yield CodeField(path, setting, title)
        else:
            yield Field(path, setting, title)
    for key, inner in sections_of(section).items():
        if key != "sources":
            yield from fields_of(inner, f"{prefix}{key}.", forms.title_of(key))


def value_at(values: Any, path: str, default: Any = MISSING) -> Any:
    """Returns the value at a dotted path, or `default` if there is none."""
    for part in path.split("."):
        if isinstance(values, list) and part.isdecimal() and int(part) < len(values):
            values = values[int(part)]
        elif isinstance(values, Mapping) and part in values:
            values = values[part]
        else:
            return default
    return values


def put(values: Values, path: str, value: Any) -> None:
    """Sets the value at a dotted path, or removes it if the value is `MISSING`."""
    *parents, key = path.split(".")
    if value is MISSING and value_at(values, path) is MISSING:
        return
    block: Any = values
    for part in parents:
        block = block[int(part)] if isinstance(block, list) else block.setdefault(part, {})
    if value is MISSING:
        del block[key]
    else:
        block[key] = value
