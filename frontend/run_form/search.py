"""Finds settings by their names, by their help, by their section, or by what verl and TRL call them."""

import re
from difflib import get_close_matches

from frontend.run_form.composing import Composed
from frontend.run_form.fields import Field
from runtime.spec.counterparts import COUNTERPARTS

# A search for this lists the settings that the starting point gives.
ALREADY_SET = "Already set"
MOST_FOUND = 18
THEIR_NAMES = {row.ours: f"{row.verl} {row.trl}".split() for row in COUNTERPARTS}


def find_fields(form: Composed, query: str) -> tuple[list[Field], int]:
    """Returns the fields that best fit a query, and how many more fit it. A section's title finds all of its own."""
    query = query.strip()
    fields = list(form.fields.values())
    if not query:
        return [], 0
    if query == ALREADY_SET:
        return [field for field in fields if form.is_already_set(field)], 0
    if whole := [field for field in fields if query == field.section or ("." in query and query == field.path)]:
        return whole, 0
    words = _words(query)
    ranked = [(rank, field) for field in fields if (rank := _rank(field, query, words)) is not None]
    if not ranked:
        names = {word for field in fields for word in _words(f"{field.path} {field.setting.title}")}
        words = [next(iter(get_close_matches(word, names, n=1, cutoff=0.75)), word) for word in words]
        ranked = [(rank, field) for field in fields if (rank := _rank(field, query, words)) is not None]
    found = [field for _, field in sorted(ranked, key=lambda pair: pair[0])]
    return found[:MOST_FOUND], max(len(found) - MOST_FOUND, 0)


def _rank(field: Field, query: str, words: list[str]) -> int | None:
    """Says how well a field fits, from 0 for the best. Returns None if it does not fit."""
    setting = field.setting
    theirs = THEIR_NAMES.get(re.sub(r"^sources\.\d+", "sources.0", field.path), [])
    if words in (_words(setting.title), _words(setting.key)) or any(
        f".{name}".endswith(f".{query}") for name in theirs
    ):
        return 0
    name = f"{setting.title} {setting.key}"
    places = (name, f"{name} {field.path} {field.section}", f"{name} {field.path} {setting.help} {' '.join(theirs)}")
    for rank, text in enumerate(places, 1):
        known = _words(text)
        if words and all(any(one.startswith(word) for one in known) for word in words):
            return rank
    return None


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())
