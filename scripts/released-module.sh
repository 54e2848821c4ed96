#!/usr/bin/env bash
# Prints the path of the module as it was at commit $1, and builds it first if need be.
set -euo pipefail

source=target/released/$1
module=$PWD/$source/libredis_rl.so
if [ ! -e "$module" ]; then
  echo "Building the module of commit $1 in $source" >&2
  # Outside the repository, cargo does not take the copy for a member of this workspace.
  copy=$(mktemp -d)
  trap 'rm -rf "$copy"' EXIT
  # The files get the time of now, so that cargo does not take another release's build for this one.
  git archive "$1" | tar -x -m -C "$copy"
  source scripts/quick-profile.sh
  cargo build --quiet --release --locked --manifest-path "$copy/Cargo.toml" --target-dir target/released/build
  mkdir -p "$source"
  cp "target/released/build/release/libredis_rl.so" "$module"
fi
echo "$module"
