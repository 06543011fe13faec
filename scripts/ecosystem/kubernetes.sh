#!/bin/sh
# Installs Kubernetes' control plane, kubectl and etcd from conda-forge.
# If KUBERAY_REPOSITORY names a clone of ray-project/kuberay, or its URL, the CRD of a RayCluster is taken from there.
set -eu

version=1.34.3
kuberay=v1.7.0
root=$(cd "$(dirname "$0")/../.." && pwd)
folder=$root/.venv-ecosystem/kubernetes

if [ "$(cat "$folder/installed" 2>/dev/null)" != "$version" ]; then
  echo "Installing Kubernetes $version into $folder."
  micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge \
    "kubernetes-server=$version" "kubernetes-client=$version" etcd
  echo "$version" >"$folder/installed"
fi

if [ -n "${KUBERAY_REPOSITORY:-}" ] && [ ! -e "$folder/rayclusters.yaml" ]; then
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  git clone --quiet --bare --shared "$KUBERAY_REPOSITORY" "$scratch/clone"
  git -C "$scratch/clone" show "$kuberay:ray-operator/config/crd/bases/ray.io_rayclusters.yaml" >"$scratch/crd"
  mv "$scratch/crd" "$folder/rayclusters.yaml"
fi
