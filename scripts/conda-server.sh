#!/usr/bin/env bash
# Prints the path of a conda-forge server, such as redis-server=8.8, and installs it first if need be.
set -euo pipefail

package=${1%%=*}
prefix="${XDG_CACHE_HOME:-$HOME/.cache}/redis-rl/${1/-server=/-}"
if [ ! -x "$prefix/bin/$package" ]; then
  if ! command -v micromamba >/dev/null; then
    echo "Installing $1 needs micromamba: https://mamba.readthedocs.io" >&2
    exit 1
  fi
  echo "Installing $1 from conda-forge into $prefix" >&2
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$1" >&2
fi
echo "$prefix/bin/$package"
