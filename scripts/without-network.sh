#!/bin/sh
# Runs a command in a network namespace that has loopback and nothing else, so that no server can reach out of it.
set -eu

inside='ip link set lo up && exec "$@"'
PATH=$PATH:/usr/sbin:/sbin
if [ "$(id -u)" = 0 ]; then
  exec unshare --net sh -c "$inside" sh "$@"
fi
# Root of a user namespace for the one step that needs it, and then oneself again: Postgres refuses to run as root.
exec unshare --map-root-user --net sh -c "$inside" sh unshare --map-user="$(id -u)" --map-group="$(id -g)" "$@"
