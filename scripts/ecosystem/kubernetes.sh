#!/bin/sh
# Installs the parts of the Kubernetes cluster that the tests start: from conda-forge, and containerd from Debian.
set -eu

version=1.34.3
root=$(cd "$(dirname "$0")/../.." && pwd)
folder=$root/.venv-ecosystem/kubernetes

"$root/scripts/install-programs.sh" nftables
[ "$(cat "$folder/installed" 2>/dev/null)" = "$version" ] && exit
echo "Installing Kubernetes $version into $folder."
micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge \
  "kubernetes-server=$version" "kubernetes-node=$version" "kubernetes-client=$version" etcd cni-plugins
# These are only unpacked, since installing containerd would start it as a service of the machine.
cd "$folder"
apt-get download -qq containerd catatonit
for package in ./*.deb; do
  dpkg-deb --extract "$package" debian
  rm "$package"
done
echo "$version" >installed
