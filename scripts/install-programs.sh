#!/bin/sh
# Installs, with the system's package manager, those of the named programs that are missing:
# postgres, chromium, bubblewrap, git, gcc, abc2midi, iproute2, podman, pgbouncer, curl, npm.
# And from conda-forge, into .venv/programs: seaweedfs, compose.
#
# Those two need micromamba, and only the tests of docker-compose.yml need them. So it is no failure if they cannot be
# installed, unless LEAVE_OUT_NOTHING is set. With --report, it only says which tests are left out for want of them.
set -eu

have_postgres() {
  [ -n "${DATABASE_URL:-}" ] ||
    .venv/bin/python -c 'from controlplane.local.postgres import find_binaries; find_binaries()' 2>/dev/null
}

have_chromium() {
  [ -n "${CHROMIUM:-}" ] || command -v chromium >/dev/null || command -v chromium-browser >/dev/null ||
    command -v google-chrome >/dev/null
}

# The sandbox's supervisor runs on the system's Python, and a sandbox sees only what is under /usr.
have_bubblewrap() { command -v bwrap >/dev/null && /usr/bin/python3 -c 'import ctypes' 2>/dev/null; }
have_git() { [ -x /usr/bin/git ]; }
have_gcc() { echo 'int main(void) {}' | /usr/bin/gcc -fsanitize=address -x c -o /dev/null - 2>/dev/null; }
have_iproute2() { PATH=$PATH:/usr/sbin:/sbin command -v ip >/dev/null; }
have_pgbouncer() { PATH=$PATH:/usr/sbin command -v pgbouncer >/dev/null; }
have_abc2midi() { command -v abc2midi >/dev/null; }
have_podman() { command -v podman >/dev/null && command -v runc >/dev/null; }
have_curl() { command -v curl >/dev/null; }
have_npm() { command -v npm >/dev/null && command -v node >/dev/null; }
have_seaweedfs() { command -v weed >/dev/null || [ -x .venv/programs/bin/weed ]; }
# Debian's docker-compose is the old one, which does not know today's file format.
have_compose() { [ -x .venv/programs/bin/docker-compose ] || docker-compose config --help 2>&1 | grep -q -e --format; }

packages_of() {
  case $1 in
    postgres) echo postgresql ;;
    bubblewrap) echo bubblewrap python3 ;;
    gcc) echo gcc libc6-dev ;; # Debian's gcc brings libasan.
    abc2midi) echo abcmidi ;;
    podman) echo podman runc ;;
    compose) echo docker-compose ;;
    *) echo "$1" ;;
  esac
}

install_packages() {
  if command -v apt-get >/dev/null; then
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq &&
      $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
  else
    command -v brew >/dev/null && brew install "$@"
  fi
}

install_from_conda_forge() {
  verb=$([ -d .venv/programs/conda-meta ] && echo install || echo create)
  command -v micromamba >/dev/null &&
    micromamba "$verb" --yes --quiet --prefix "$PWD/.venv/programs" --override-channels --channel conda-forge "$@"
}

if [ "${1:-}" = --report ]; then
  have_compose || echo "Left out: the tests of docker-compose.yml and of clusters. They need Docker Compose 2, or micromamba to install it."
  have_seaweedfs || echo "Left out: the tests of clusters. They need SeaweedFS, or micromamba to install it."
  [ "$(id -u)" = 0 ] || echo "Left out: the tests of clusters. Only root can make their network namespaces."
  exit 0
fi

for program in "$@"; do
  if ! "have_$program"; then
    packages=$(packages_of "$program")
    echo "$program is missing; installing $packages."
    case $program in
      seaweedfs | compose) install=install_from_conda_forge ;;
      *) install=install_packages ;;
    esac
    # shellcheck disable=SC2086
    if $install $packages; then
      continue
    elif [ $install = install_from_conda_forge ] && [ -z "${LEAVE_OUT_NOTHING:-}" ]; then
      echo "Could not install $packages with micromamba, so the tests that need it will be left out."
    else
      echo "Could not install $packages. Install it with your package manager or from conda-forge, then try again." >&2
      exit 1
    fi
  fi
done
