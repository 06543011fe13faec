"""Lists a run's kept rollouts by group. A group is the rollouts of one task at one step."""

from dataclasses import dataclass
from itertools import groupby

from apps.runs.models import Run
from apps.trajectories.models import StoredSequence
from apps.trajectories.services import Filters, search, sequences_of

MOST_GROUPS = 50
MOST_ROLLOUTS = 1000


@dataclass(frozen=True)
class KeptGroup:
    """Those of a group's kept rollouts that match a search."""

    matches: list[StoredSequence]
    # Of all its kept rollouts, whether they match or not. An invalid one has None.
    rewards: list[float | None]


def search_groups(run: Run, filters: Filters) -> tuple[list[KeptGroup], int | None]:
    """Returns the newest groups with a match and, if there may be more, the `before` that goes on from them."""
    found, before = search(run, filters, MOST_ROLLOUTS)
    groups = [list(matches) for _, matches in groupby(found, lambda stored: (stored.step_id, stored.group))]
    # The search may have stopped inside its last group, which then belongs on the next page.
    whole = groups[:-1] if before and len(groups) > 1 else groups
    shown = whole[:MOST_GROUPS]
    if len(shown) < len(groups):
        before = shown[-1][-1].pk
    rewards: dict[tuple[int, int], list[float | None]] = {(one[0].step_id, one[0].group): [] for one in shown}
    kept = sequences_of(run).filter(step__in={step for step, _ in rewards}, group__in={group for _, group in rewards})
    for step, group, reward in kept.values_list("step", "group", "reward"):
        if (step, group) in rewards:
            rewards[step, group].append(reward)
    return [KeptGroup(*parts) for parts in zip(shown, rewards.values(), strict=True)], before
