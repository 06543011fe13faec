"""Finds the tasks that must stay on one side of the held-out split."""

from collections.abc import Sequence


def groups_of(subjects: Sequence[Sequence[str]]) -> list[int]:
    """Given each task's subjects, returns for each the first task that it is linked to by a chain of shared ones."""
    leaders = list(range(len(subjects)))

    def leader_of(task: int) -> int:
        while leaders[task] != task:
            task = leaders[task]
        return task

    first_with: dict[str, int] = {}
    for task, own in enumerate(subjects):
        for subject in own:
            earlier, later = sorted((leader_of(first_with.setdefault(subject, task)), leader_of(task)))
            leaders[later] = earlier
    return [leader_of(task) for task in range(len(subjects))]
