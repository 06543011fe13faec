"""Names a source's harnesses by their names in the library, where they are exact copies."""

from collections.abc import Mapping
from typing import Any

from apps.accounts.models import User
from apps.harnesses.expansion import LISTS
from apps.harnesses.library import without_defaults
from apps.harnesses.selectors import original_harness


def shortened(user: User, source: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `source` with a name in place of each harness that is an exact copy of one in the library."""

    def shorten(values: dict[str, Any]) -> Any:
        original = original_harness(user, values)
        return original.reference if original and original.is_same_as(values) else without_defaults(values)

    short = dict(source)
    if "harness" in source:
        short["harness"] = shorten(source["harness"])
    for key in LISTS:
        if key in source:
            short[key] = [shorten(values) for values in source[key]]
    return short
