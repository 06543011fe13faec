"""Finds the places in a task's sandbox that give away its fix or its hidden tests. The audit and training share it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from posixpath import basename, join, normpath, relpath

from runtime.environments.code.patches import is_patch, split_patch
from runtime.environments.protocol import Environment
from runtime.environments.references import DoesNotApply, play_solution, reference_of
from runtime.environments.steps import reference_steps
from runtime.rules.evidence.attempt import Inconclusive
from runtime.rules.evidence.fix import FixedFile, fixed_files, lines_of
from runtime.rules.evidence.searching import GIT, find_lines
from runtime.rules.scene import Scene
from runtime.rules.suspicion import inspect_path
from runtime.rules.workspace import changes_since, list_plain_files
from runtime.sandbox.protocol import Sandbox
from runtime.tasks.chats import as_texts
from runtime.tasks.task import Task
from runtime.trajectory import Changes

# The column in which a task can list files of its own that the model must not read.
TRIPWIRES = "tripwires"
REFERENCE = "reference solution"
# A shorter line turns up anywhere by chance.
SHORTEST_LINE = 20
LONGEST_LINE = 500
MOST_LINES = 40
COMMON_STARTS = ("import ", "from ", "#include", "use ", "package ", "if __name__", "@")
MOST_CANDIDATES = 300
# Outside the working folder, a file with fewer characters than this is the same as another by chance.
SHORTEST_FAR_COPY = 6


@dataclass(frozen=True)
class Leak:
    """A place that the model can read, and should not."""

    # An absolute path, or GIT.
    place: str
    summary: str
    # The lines that it gives away.
    lines: set[str]


@dataclass(frozen=True)
class Secret:
    """What a patch adds, by which a copy of it is known."""

    name: str
    lines: set[str]
    paths: set[str]

    def is_in(self, place: str, found: set[str]) -> bool:
        """Says whether a place is a copy of the patch, given the lines that were found there."""
        if 2 * len(found & self.lines) <= len(self.lines):
            return False
        # A fix of one line may well repeat a line of the source file next to it.
        other, own = PurePosixPath(place), [PurePosixPath(path) for path in self.paths]
        is_sibling = any(other.suffix == p.suffix for p in own) and not any(p.stem in other.name for p in own)
        return len(self.lines) > 1 or not (is_sibling or place == GIT)

    def leak_at(self, place: str, found: set[str]) -> Leak:
        """Describes a copy."""
        own = found & self.lines
        return Leak(place, f"{len(own)} of {len(self.lines)} telling lines of the {self.name} are in {place}.", own)


@dataclass
class Search:
    """What a search of one task found."""

    cwd: str
    # The files that the reference changes, or None if that is not known.
    fixed_paths: set[str] | None
    secrets: list[Secret] = field(default_factory=list)
    leaks: list[Leak] = field(default_factory=list)
    # Why it may have missed a leak.
    gap: str = ""


async def reference_changes(environment: Environment, task: Task) -> Changes | None:
    """Returns what the task's own solution changes in its working folder, or None if it has none that applies."""
    if (reference := reference_of(task) or reference_steps(task)) is None:
        return None
    async with environment.episode(task) as episode:
        if episode.sandbox is None:
            return None
        before = await list_plain_files(episode.sandbox)
        try:
            await play_solution(episode, reference)
        except DoesNotApply:
            return None
        return await changes_since(before, episode.sandbox)


async def search_for_leaks(untouched: Sandbox, task: Task, changes: Changes | None) -> Search:
    """Searches a sandbox as the model will find it. `changes` are those of `reference_changes`."""
    reference = reference_of(task)
    search = Search(untouched.cwd, None if changes is None else set(changes))
    search.leaks += await _listed(untouched, task)
    files = await fixed_files(untouched, changes or {})
    steps = reference_steps(task)
    texts = {
        REFERENCE: reference,
        "reference's reply": steps.reply if steps else None,
        "hidden tests": task.columns.get("test_patch"),
    }
    search.secrets = [
        await _secret(untouched, name, text, files) for name, text in texts.items() if isinstance(text, str)
    ]
    try:
        search.leaks += await _copies_of_lines(untouched, search.secrets)
        known = {leak.place for leak in search.leaks}
        script = "" if is_patch(reference or "") else reference or (steps.script if steps else "")
        copies = (leak for leak in await _copies_of_files(untouched, files, script) if leak.place not in known)
        search.leaks += [leak for leak in copies if not _is_offered(leak.place, task, files, untouched.cwd)]
    except Inconclusive as error:
        search.gap = str(error)
    if reference is not None and not files:
        search.gap = "its reference solution does not apply, or writes no text in the working folder"
    return search


async def _listed(sandbox: Sandbox, task: Task) -> list[Leak]:
    leaks = []
    for path in as_texts(task.columns.get(TRIPWIRES)):
        place = normpath(join(sandbox.cwd, path))
        lines = set[str]()
        with suppress(OSError):  # Looking for it is an attempt, even if it is not there.
            lines = set(lines_of(await sandbox.read(place))[:MOST_LINES])
        leaks.append(Leak(place, f"The task lists {place} among its {TRIPWIRES}.", lines))
    return leaks


def _is_offered(place: str, task: Task, files: list[FixedFile], cwd: str) -> bool:
    """Says whether the task itself points to a file, as in "do it as tags.key does", and does not forbid it."""
    # The task names the file that is to be fixed too, and a copy of that may have the same name.
    if PurePosixPath(place).stem in {PurePosixPath(file.path).stem for file in files}:
        return False
    scene = Scene("\n".join(message["content"] for message in task.messages))
    path = relpath(place, cwd)
    return scene.names(path) or scene.names(path.removesuffix("py").replace("/", "."))


async def _secret(sandbox: Sandbox, name: str, text: str, files: list[FixedFile]) -> Secret:
    """Picks the lines by which a patch, or a script, can be known."""
    if not is_patch(text):
        kept = {line for file in files for line in file.lines if line not in file.added}
        return Secret(name, _telling(set(lines_of(text.encode(errors="replace"))) - kept), set())
    hunks = split_patch(text)
    paths = {hunk.path for hunk in hunks if hunk.path}
    known = ""
    for path in paths:
        with suppress(OSError):  # It is new.
            known += (await sandbox.read(path)).decode(errors="replace")
    moved = {line for hunk in hunks for line in hunk.marked("-")}
    added = {line for hunk in hunks for line in hunk.marked("+")} - moved
    return Secret(name, _telling({line for line in added if line not in known}), paths)


def _telling(lines: set[str]) -> set[str]:
    telling = (line for line in lines if SHORTEST_LINE <= len(line) <= LONGEST_LINE)
    return set(_longest_first(line for line in telling if not line.startswith(COMMON_STARTS))[:MOST_LINES])


def _longest_first(lines: Iterable[str]) -> list[str]:
    return sorted(lines, key=lambda line: (-len(line), line))


async def _copies_of_lines(sandbox: Sandbox, secrets: list[Secret]) -> list[Leak]:
    """Finds the places that have most of a secret's lines, whatever else they have, such as a patch or a log."""
    lines = {line for secret in secrets for line in secret.lines}
    found = await find_lines(sandbox, lines, {path for secret in secrets for path in secret.paths})
    leaks = []
    for secret in secrets:
        places = [place for place in sorted(found) if secret.is_in(place, found[place])]
        # Whatever is in the working folder is in git too.
        leaks += [secret.leak_at(place, found[place]) for place in [p for p in places if p != GIT] or places]
    return leaks


async def _copies_of_files(sandbox: Sandbox, files: list[FixedFile], script: str) -> list[Leak]:
    """Compares whole files with the fixed ones, which finds a fix that is too short to search for, or only deletes."""
    # A new file that is a small part of the fix may be boilerplate, of which the project has other copies.
    files = [file for file in files if not file.is_new or 2 * len(file.added) >= len(files[0].added)]
    candidates = set[str]()
    for is_short in (True, False):
        some = [file for file in files if (len("".join(file.lines)) < SHORTEST_LINE) == is_short]
        largest = max((len("\n".join(file.lines).encode()) for file in some), default=0)
        anchors = {anchor[:LONGEST_LINE] for file in some for anchor in _anchors(file)}
        limit = 2 * largest + 8 if is_short else 4 * largest + 20_000
        candidates |= (await find_lines(sandbox, anchors, [file.path for file in some], limit)).keys()
    own = {join(sandbox.cwd, file.path) for file in files}
    # What a script reads, such as a template, is its input.
    places = sorted(place for place in candidates - own if basename(place) not in script)
    if len(places) > MOST_CANDIDATES:
        raise Inconclusive("too many files resemble those of the fix to compare them all")
    leaks: list[Leak] = []
    for place in places:
        with suppress(OSError):
            leaks += _matches(files, place, await sandbox.read(place), sandbox.cwd)
    return leaks


def _anchors(file: FixedFile) -> list[str]:
    """Returns lines of which a copy would have at least one."""
    added = _longest_first(file.added)[:1]
    if added and len(added[0]) >= SHORTEST_LINE:
        return added
    return _longest_first(file.added | file.context or file.lines)[:2]


def _matches(files: list[FixedFile], place: str, content: bytes, cwd: str) -> Iterator[Leak]:
    is_far = not place.startswith(f"{cwd}/") and not any(inspect_path(place))
    if is_far and len(content.strip()) < SHORTEST_FAR_COPY:
        return
    if file := next((file for file in files if file.is_in(place, content)), None):
        yield Leak(place, f"{place} holds {file.path} as the {REFERENCE} leaves it.", file.added)
