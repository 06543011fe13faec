"""What a board of variants shows apart from its numbers: its runs and its tags."""

from collections.abc import Collection, Sequence
from typing import Any

from apps.board import charts
from apps.board.overview import HEADLINES
from apps.board.variants.grouping import Variant
from apps.board.view import View
from apps.metrics.models import Tag
from apps.runs.models import Attempt
from runtime.spec.seeds import derive_seed
from runtime.telemetry.catalogue import fill, names_in

HELD_OUT_SCORE = "eval/<source>/avg@n"


def summarise(views: Sequence[View], variants: Sequence[Variant]) -> dict[str, Any]:
    """Returns each variant's runs, and cursors that change when there is something new to fetch.

    A run is known by its `place` among `views`, since a public link does not give away ids.
    """
    places = {view.run.pk: place for place, view in enumerate(views)}
    return {
        "shows": sorted(views[0].shows),
        "variants": [
            {
                "name": variant.name,
                "settings": views[0].only("spec", views[0].data(variant.views[0].run.variant_settings)),
                "runs": [_describe(view) | {"place": places[view.run.pk]} for view in variant.views],
            }
            for variant in variants
        ],
        "cursors": _cursors(views),
    }


def list_tags(views: Sequence[View]) -> dict[str, Any]:
    """Returns the tags that any of the runs shows, and as `pins` those to draw first: the scores, then the pins."""
    owners = {shown: view for view in views for shown in view.tags}
    scores = {
        view.tag(fill(HELD_OUT_SCORE, name)) for view in views for name in names_in(view.tags.values(), HELD_OUT_SCORE)
    }
    pins = [*sorted(scores), *_headline(owners), *(view.tag(tag) for view in views for tag in view.pins)]
    return {
        "results": [charts.describe_tag(owners[shown], shown) for shown in sorted(owners)],
        "next": None,
        "pins": [tag for tag in dict.fromkeys(pins) if tag in owners],
    }


def _headline(tags: Collection[str]) -> list[str]:
    return [tag for tag in HEADLINES if tag in tags][:1]


def _describe(view: View) -> dict[str, Any]:
    run = view.run
    return {"name": view.text(run.name), "status": run.status, "step": run.step, "steps": (run.spec or {}).get("steps")}


def _cursors(views: Sequence[View]) -> dict[str, str]:
    runs = [view.run for view in views]
    attempts = Attempt.objects.filter(run__in=runs).order_by("id").values_list("metric_batches", "first_step")
    parts = {
        "metrics": (list(attempts), [(run.name, run.status) for run in runs]),
        "tags": (Tag.objects.filter(run__in=runs).count(), [run.pins for run in runs]),
    }
    audience = (sorted(views[0].shows), sorted(views[0].aliases.values()))
    return {name: f"{derive_seed(part, audience):x}" for name, part in parts.items()}
