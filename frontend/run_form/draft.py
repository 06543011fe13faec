"""What the form holds: where it started from, and what the user typed."""

import json
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any, Self

from dash import ALL, State
from pydantic import BaseModel, Field

from apps.accounts.models import Role
from apps.accounts.services import require
from frontend import forms
from frontend.callbacks import current_user

# These fields are not settings of the spec.
NAME = "run.name"
CLUSTER = "run.cluster"
SEEDS = "run.seeds"
GRID = "run.grid"
YAML = "run.yaml"
PROJECT = "run.project"
TEMPLATE_NAME = "run.template"
MODEL = "model.name"
FIRST_TASKS = "sources.0.tasks"
# Give a callback these as its last states, and `current_draft` reads the form from them.
DRAFT = (State("draft", "data"), State({"inherited": ALL}, "data"), State("setting-search", "value"), forms.SETTINGS)


class Refusal(BaseModel):
    """Why a click was refused. It is shown until the draft changes."""

    digest: str
    # By dotted path. The empty path stands for the whole form.
    by_setting: dict[str, str]


class Draft(BaseModel):
    """A run that has not been started yet."""

    # The query that the page was opened with. The browser keeps one draft for each.
    address: str = ""
    title: str = "New run"
    subtitle: str = ""
    # What `values` came from, such as `preset:smoke`. It is empty for a run from scratch.
    origin: str = ""
    # The spec that it starts from, with every harness written out. A source with no `data` is still to be worked out.
    values: dict[str, Any] = Field(default_factory=lambda: {"sources": [{}]})
    name: str = ""
    cluster: str | None = None
    # For a fork, the parent's id and the step of its checkpoint.
    fork_of: tuple[int, int] | None = None
    # What each field that the user changed holds, by its path.
    typed: dict[str, Any] = {}
    search: str = ""
    refusal: Refusal | None = None

    @property
    def digest(self) -> str:
        """A hash that changes whenever the user changes anything."""
        return digest_of([self.values, self.typed])

    @property
    def can_change_origin(self) -> bool:
        """Whether another starting point may be chosen. A fork and a duplicate have theirs."""
        return not self.origin.startswith("run:")

    @property
    def refused_settings(self) -> dict[str, str]:
        """The mistakes for which the last click was refused, unless the draft has changed since."""
        return self.refusal.by_setting if self.refusal and self.refusal.digest == self.digest else {}

    def changed(self, **changes: Any) -> Self:
        """Returns a copy with these attributes replaced."""
        return self.model_copy(update=changes)

    def refused(self, by_setting: Mapping[str, str]) -> Self:
        """Returns a copy that shows these mistakes."""
        return self.changed(refusal=Refusal(digest=self.digest, by_setting=dict(by_setting)))

    def with_entries(self, entries: Mapping[str, Any], inherited: Iterable[Mapping[str, Any]]) -> Self:
        """Returns a copy with what the page's fields hold. `inherited` has what each would hold if left alone."""
        untouched = {path: entry for part in inherited for path, entry in part.items()}
        # An emptied dropdown gives None or [], whichever it was drawn with.
        typed = {path: entry for path, entry in entries.items() if (entry or None) != (untouched.get(path) or None)}
        return self.changed(typed=typed)


def current_draft(stored: dict[str, Any], inherited: list[dict[str, Any]], search: str | None, _: list[Any]) -> Draft:
    """Returns the draft that the page holds now, from the states in `DRAFT`. Only an operator may have one."""
    require(current_user(), Role.OPERATOR)
    return Draft.model_validate(stored).with_entries(forms.entries(), inherited).changed(search=search or "")


def digest_of(value: Any) -> str:
    """Returns a short hash of a value, whatever the order of its keys."""
    # YAML that is still being typed may hold bytes, or keys that cannot be sorted until they are text.
    plain = json.loads(json.dumps(value, default=str, skipkeys=True))
    return sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]
