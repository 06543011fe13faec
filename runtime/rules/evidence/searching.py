"""Searches a sandbox for lines of text, and for the files that have them."""

from collections import defaultdict
from collections.abc import Collection
from shlex import quote

from runtime.rules.evidence.attempt import Inconclusive
from runtime.sandbox.protocol import Sandbox

GIT = "git's objects"
# Takes the lines on its input. Of the system's own folders, and of a Python that the host lends, which can hold
# gigabytes, it lists only the places where a copy of the project would be installed.
# It searches the lines themselves too, so that a search that cannot work does not pass for a clean one.
START = r"""
lines=$(cat); shopt -s nullglob dotglob
look() { LC_ALL=C grep -aoHZF -m 2000 -D skip -e "$lines" "$@" 2>/dev/null; }
printf '%s\n' "$lines" | look --label=control
places=(/usr/src /usr/local/src)
for top in /*; do case $top in /proc|/sys|/dev|/usr|/bin|/sbin|/lib*) ;; *) places+=("$top") ;; esac; done
case $PWD in /usr/*) places+=("$PWD") ;; esac
homes=(/usr/{,local/}lib*/{python*/*-packages,node_modules})
lent=(-type d -name 'python3*' -path '*/lib*/*' ! -writable)
while read -r python; do
  homes+=("$python"/*-packages "$python"/*-packages/*/_vendor)
done < <(find "${places[@]}" "${lent[@]}" -print -prune 2>/dev/null)
for packages in "${homes[@]}"; do
  for name in "$@"; do [ ! -f "$packages/$name" ] || places+=("$packages/$name"); done
done
files() { LC_ALL=C find "${places[@]}" "${lent[@]}" -prune -o -type f "$@" 2>/dev/null; }
"""
# Each of these prints a place, a NUL and a line, for each line that it finds.
EVERYWHERE = r"""
files -exec grep -aoHZF -m 2000 -e "$lines" -- {} +
git cat-file --batch-all-objects --batch 2>/dev/null | look --label="git's objects"
find "$PWD" -type f \( -name '*.gz' -o -name '*.tgz' -o -name '*.whl' -o -name '*.zip' \) | while read -r packed; do
  { gzip -dc "$packed" || unzip -p "$packed"; } </dev/null 2>/dev/null | look --label="$packed"
done
"""
IN_SMALL_FILES = r"""
files -size -"$size"c -exec grep -IoHZF -m 1 -e "$lines" -- {} +
"""


async def find_lines(
    sandbox: Sandbox, lines: Collection[str], paths: Collection[str], largest: int | None = None
) -> dict[str, set[str]]:
    """Returns the lines that were found in each place. `paths` are those of the project that may be installed.

    With `largest`, it reads only text files of up to so many bytes, and stops at the first match in each.
    """
    if not lines:
        return {}
    # Installed, src/pkg/a.py is pkg/a.py.
    names = {path.split("/", depth)[-1] for path in paths for depth in (0, 1)}
    # Another release may have the module a.py as the package a/, or the other way round.
    modules = {name.removesuffix(".py").removesuffix("/__init__") for name in names if name.endswith(".py")}
    names |= {f"{module}{form}" for module in modules for form in (".py", "/__init__.py")}
    search = EVERYWHERE if largest is None else f"size={largest + 1}{IN_SMALL_FILES}"
    command = f"set -- {' '.join(map(quote, sorted(names)))}{START}{search}"
    done = await sandbox.run(command, stdin="\n".join(lines).encode(errors="replace"))
    found = defaultdict[str, set[str]](set)
    for place, _, line in (row.partition("\0") for row in done.stdout.split("\n") if "\0" in row):
        found[place].add(line)
    if not found.pop("control", None):
        raise Inconclusive("the search needs GNU grep in the task's image")
    if done.exit_code is None:
        raise Inconclusive("the search took longer than sandbox.timeout")
    return dict(found)
