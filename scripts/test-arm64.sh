#!/usr/bin/env bash
# Runs the command tests on the arm64 module, in Debian's arm64 Redis under qemu. The tests themselves run natively.
set -euo pipefail

RL_SERVER=$(scripts/arm64-server.sh)
RL_MODULE=$PWD/$(scripts/cross-build.sh aarch64 --module-only)/libredis_rl.so
export RL_SERVER RL_MODULE

# The meddler, a second module that some tests load, is built only for this machine.
read -ra skips <<<"$(awk '
  /^}/ { test = "" }
  previous == "#[test]" { test = $2; sub(/\(.*/, "", test) }
  test && /meddler/ { printf "--skip %s ", test; test = "" }
  { previous = $0 }' tests/commands/*.rs)"

cargo test --locked --test commands -- "${skips[@]}" "$@"
