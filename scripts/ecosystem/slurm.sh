#!/bin/sh
# Installs Debian's Slurm, MUNGE and SSH server. The tests start daemons of their own, so no service is started.
set -eu

PATH=$PATH:/usr/sbin
missing=
command -v slurmd >/dev/null && command -v slurmctld >/dev/null || missing="slurm-wlm munge"
command -v sshd >/dev/null || missing="$missing openssh-server"
[ -z "$missing" ] && exit
if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
  echo "Left out: the tests on Slurm. They need root, and Debian's packages $missing."
  exit
fi

echo "Installing $missing."
# Debian's packages ask this program whether they may start their services, and 101 says no.
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
  trap 'rm -f $policy' EXIT
  printf '#!/bin/sh\nexit 101\n' >$policy
  chmod +x $policy
elif $policy ssh start >/dev/null 2>&1 || [ $? != 101 ]; then
  echo "$policy would let the packages start their services. Install $missing yourself, and try again." >&2
  exit 1
fi
apt-get update -qq
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=600 $missing

# Nor at the next boot. Only the services of the packages that were just installed are touched.
for package in $missing; do
  case $package in
    slurm-wlm) services="slurmctld slurmd" ;;
    openssh-server) services=ssh ;;
    *) services=$package ;;
  esac
  for service in $services; do
    update-rc.d "$service" disable
  done
done
