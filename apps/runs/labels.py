"""The rules for a run's project, labels and notes."""

from collections.abc import Iterable

from apps.common.names import clean_name
from rollhouse.events import storable
from runtime.errors import InputError

MOST_LABELS = 50
LONGEST_NOTES = 20_000


def clean_project(project: str) -> str:
    """Returns a project's name without spaces round it. An empty one stands for no project."""
    return clean_name(project, "project") if project.strip() else ""


def clean_labels(labels: Iterable[str]) -> list[str]:
    """Returns the labels in their order, each once and without spaces round it."""
    cleaned = list(dict.fromkeys(clean_name(label, "label") for label in labels))
    if len(cleaned) > MOST_LABELS:
        raise InputError(f"A run has at most {MOST_LABELS} labels. Remove some, or put the rest in its notes.")
    return cleaned


def clean_notes(notes: str) -> str:
    """Returns notes as they can be stored."""
    if len(notes) > LONGEST_NOTES:
        raise InputError(f"Notes hold at most {LONGEST_NOTES:,} characters, and these have {len(notes):,}.")
    return storable(notes)
