#!/usr/bin/env bash
# Usage: run.sh list, which also builds, or run.sh with lines of JOB, NAME and COUNT between tabs as input.
set -euo pipefail
cd "$(dirname "$0")/../../.."

program=$PWD/target/go/bench
if [ "${1:-}" = list ] || [ ! -x "$program" ]; then
  scripts/setup.sh go >&2
  go build -C benches/clients/go -o "$program" .
fi
exec "$program" "$@"
