"""Removes from a sandbox what could give a task's answer away, before the model sees it."""

import shlex
from collections.abc import Sequence

from runtime.environments.sandboxed import must_run
from runtime.sandbox.protocol import Sandbox

# Untracked, but there is no network to fetch or build them again. They include all that Xiaomi's own code keeps.
DEPENDENCIES = (
    "node_modules", "bower_components", ".yarn", ".pnp.*", ".husky", "vendor", "third_party", "deps", "_deps", "Pods",
    "vcpkg_installed", ".bundle", ".venv", "venv", ".tox", ".eggs", "*.egg-info", "*.so", "_version.py", ".gradle",
    "target", ".build", "_build", "/lib", "Manifest.toml", ".stack-work", "dist-newstyle",
)  # fmt: skip

# An image's repository may belong to another user. These settings stay, so that the model can commit too.
GIT_SETTINGS = """
printf '\\n[safe]\\ndirectory = *\\n[user]\\nname = agent\\nemail = agent@localhost\\n' >>~/.gitconfig
git() { command git -c core.hooksPath=/dev/null "$@"; }
"""

HISTORY_FUNCTIONS = r"""
start_afresh() {
  rm -rf .git && git init -q --template= && git add -A && git commit -q --allow-empty -m 'Initial state'
}
forget() { rm -rf "$(git --git-dir=.git rev-parse --git-common-dir)" .git; }
# Every commit is an ancestor of HEAD, and the store has no object that those commits and the index do not need.
is_clean() {
  later=$(git rev-list --all --reflog --not HEAD) && [ -z "$later" ] &&
    stored=$(git cat-file --batch-all-objects --batch-check | wc -l) &&
    [ "$stored" -eq "$(git rev-list --objects --all --indexed-objects | wc -l)" ]
}
strip_history() {
  git rev-parse -q --verify HEAD >/dev/null && store=$(git rev-parse --git-dir) || return
  for remote in $(git remote); do git remote remove "$remote"; done
  kept=$(git symbolic-ref -q HEAD; git for-each-ref --merged HEAD --format='%(refname)' refs/tags)
  git for-each-ref --format='%(refname)' | grep -vxF "${kept:-none}" | sed 's/^/delete /' |
    git update-ref --no-deref --stdin
  (cd "$store" && rm -rf logs worktrees rebase-* rr-cache lost-found ./*_HEAD ./*MSG objects/pack/*.keep)
  is_clean || { git -c gc.cruftPacks=false gc -q --prune=now && is_clean; }
}
"""

HISTORY = r"""
if top=$(git rev-parse --show-toplevel 2>/dev/null) && cd "$top"; then
  # Submodules and other nested repositories have histories of their own.
  find . -mindepth 2 -name .git -prune | while read -r nested; do
    (cd "${nested%.git}" && export GIT_DIR=.git && { strip_history || forget; })
  done
  clean_tree
  strip_history || { forget && start_afresh; }
else
  start_afresh && clean_tree
fi
"""

CACHES = r"""
find . -name .git -prune -o -type d \( -name __pycache__ -o -name .pytest_cache -o -name .mypy_cache \
  -o -path '*/node_modules/.cache' \) -prune -exec rm -rf {} +
rm -rf ~/.cache/go-build ~/.cache/bazel ~/.npm/_logs ~/.gradle/caches/build-cache-* ~/.julia/compiled ~/.bash_history
find ~/.m2 -type f -name '*-SNAPSHOT*.jar' -delete 2>/dev/null
find /var/log -type f -delete 2>/dev/null
for leftover in /tests /logs /tmp/* /tmp/.[!.]* /var/tmp/*; do
  case "$PWD/" in "$leftover"/*) ;; *) [ ! -e "$leftover" ] || find "$leftover" -xdev -delete 2>/dev/null ;; esac
done
"""


async def prepare_repository(sandbox: Sandbox, keep: Sequence[str] = ()) -> None:
    """Leaves in `cwd` a repository with no history after HEAD, and no build output but what matches `keep`.

    If that cannot be verified, the history is replaced by a single commit. Raises SandboxError if that fails too.
    """
    spared = " ".join(f"-e {shlex.quote(pattern)}" for pattern in (*DEPENDENCIES, *keep))
    clean_tree = f"clean_tree() {{ git clean -ffdxq {spared}; }}"
    script = "\n".join([CACHES, GIT_SETTINGS, clean_tree, HISTORY_FUNCTIONS, HISTORY])
    await must_run(sandbox, "prepare the repository", script)


async def forget_history(sandbox: Sandbox) -> None:
    """Replaces the history of the repository at `cwd`, if there is one, by a single commit of its files."""
    afresh = 'if top=$(git rev-parse --show-toplevel 2>/dev/null) && cd "$top"; then forget && start_afresh; fi'
    await must_run(sandbox, "replace the repository's history", "\n".join([GIT_SETTINGS, HISTORY_FUNCTIONS, afresh]))
