#!/bin/sh
# Installs Kubernetes' control plane, kubectl and etcd from conda-forge.
set -eu

version=1.34.3
root=$(cd "$(dirname "$0")/../.." && pwd)
folder=$root/.venv-ecosystem/kubernetes

[ "$(cat "$folder/installed" 2>/dev/null)" = "$version" ] && exit
echo "Installing Kubernetes $version into $folder."
micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge \
  "kubernetes-server=$version" "kubernetes-client=$version" etcd
echo "$version" >"$folder/installed"
