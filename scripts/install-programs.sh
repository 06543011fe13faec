#!/bin/sh
# Installs, with the system's package manager, those of the named programs that are missing: postgres, chromium.
set -eu

have_postgres() {
  [ -n "${DATABASE_URL:-}" ] ||
    .venv/bin/python -c 'from controlplane.local.postgres import find_binaries; find_binaries()' 2>/dev/null
}

have_chromium() {
  [ -n "${CHROMIUM:-}" ] || command -v chromium >/dev/null || command -v chromium-browser >/dev/null ||
    command -v google-chrome >/dev/null
}

install_package() {
  if command -v apt-get >/dev/null; then
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq &&
      $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1"
  else
    command -v brew >/dev/null && brew install "$1"
  fi
}

for program in "$@"; do
  if ! "have_$program"; then
    package=$([ "$program" = postgres ] && echo postgresql || echo "$program")
    echo "$package is missing; installing it."
    install_package "$package" || {
      echo "Could not install $package. Install it with your package manager or from conda-forge, then try again." >&2
      exit 1
    }
  fi
done
