"""Does one thing to many runs, jobs or datasets. Each is done or refused by itself."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.core.exceptions import ObjectDoesNotExist

from apps.accounts.models import Role, User
from apps.accounts.services import require
from apps.common.errors import Conflict
from apps.common.removable import InBin
from apps.workspace import shelving
from apps.workspace.items import KINDS
from apps.workspace.leftovers import remove_leftovers
from apps.workspace.needs import Needs
from apps.workspace.purging import purge
from runtime.errors import InputError

# The ids of each kind of item.
Selection = Mapping[str, Collection[int]]
SHELVING = {
    "archive": shelving.archive,
    "unarchive": shelving.unarchive,
    "bin": shelving.put_in_bin,
    "restore": shelving.restore,
}
REFUSALS_QUOTED = 3


@dataclass
class Report:
    """What came of a batch. An entry has a `kind` and an `id`, and a refusal also has its `detail`."""

    done: list[dict[str, Any]] = field(default_factory=list)
    refused: list[dict[str, Any]] = field(default_factory=list)

    @property
    def refusals(self) -> str:
        """The first few refusals, each on a line."""
        lines = [entry["detail"] for entry in self.refused[:REFUSALS_QUOTED]]
        more = len(self.refused) - len(lines)
        return "\n".join([*lines, f"{more:,} more were refused."] if more else lines)


def tidy(actor: User, action: str, selection: Selection) -> Report:
    """Does "archive", "unarchive", "bin", "restore" or "purge" to each selected item."""
    if action != "purge":
        return apply_to_each(actor, SHELVING[action], selection)
    report = apply_to_each(actor, partial(purge, needs=Needs()), selection)
    remove_leftovers()
    return report


def apply_to_each(actor: User, service: Callable[[User, Any], object], selection: Selection) -> Report:
    """Calls a service on each selected item, and reports how it went. Raises Conflict if every one was refused."""
    require(actor, Role.OPERATOR)
    if not any(selection.values()):
        raise InputError("Nothing was chosen. Give the id of at least one run, job or dataset.")
    report = Report()
    for kind, model in KINDS.items():
        for item_id in dict.fromkeys(selection.get(kind, ())):
            entry = {"kind": kind, "id": item_id}
            try:
                service(actor, model.objects.get(pk=item_id))
            except ObjectDoesNotExist:
                report.refused.append(entry | {"detail": f"There is no {kind} {item_id}."})
            except (InputError, InBin) as error:
                report.refused.append(entry | {"detail": str(error)})
            else:
                report.done.append(entry)
    if not report.done:
        raise Conflict(report.refusals)
    return report
