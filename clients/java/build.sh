#!/usr/bin/env bash
# Builds the library and the repository's Java programs, unless they are up to date. Each program then
# has its class path in target/classpath.
set -euo pipefail
cd "$(dirname "$0")"

../../scripts/setup.sh java >&2
folders=(. ../../examples/orders/java ../../benches/clients/java)
if [ ! -e target/built ] || [ -n "$(find "${folders[@]}" -name target -prune -o -type f -newer target/built -print)" ]; then
  mvn --batch-mode --quiet --activate-profiles repository --projects '!tests' package dependency:build-classpath >&2
  mkdir -p target
  touch target/built
fi
