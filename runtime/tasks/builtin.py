"""Finds the tasks that `data.builtin` names."""

from collections.abc import Iterator
from pkgutil import resolve_name

from runtime.media.item import Keep, keep_nothing
from runtime.tasks.examples import SETS, example_tasks
from runtime.tasks.task import Task

# As with plugins, these are import paths, so that reading a user's own file loads nothing of the demo.
GENERATORS = {
    "word-problems": "runtime.demo.arithmetic:word_problems",
    "tiny-sums": "runtime.demo.arithmetic:tiny_sums",
    "lab-lookup": "runtime.demo.lab.tasks:LOOKUP.tasks",
    "lab-chain": "runtime.demo.lab.tasks:CHAIN.tasks",
    "lab-leaky": "runtime.demo.lab.tasks:LEAKY.tasks",
    "lab-sealed": "runtime.demo.lab.tasks:SEALED.tasks",
    "lab-demonstrations": "runtime.demo.lab.demonstrations:demonstrations",
}
# These take a `Keep`, and give it their tasks' pictures.
GENERATORS_WITH_MEDIA = {"shapes": "runtime.demo.shapes:counting_tasks"}


def builtin_tasks(name: str, keep: Keep = keep_nothing) -> Iterator[Task]:
    """Yields a domain's examples, or generated tasks. They are the same on every machine and for every seed."""
    if name in GENERATORS_WITH_MEDIA:
        return resolve_name(GENERATORS_WITH_MEDIA[name])(keep)
    return example_tasks(name) if name in SETS else resolve_name(GENERATORS[name])()
