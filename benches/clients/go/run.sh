#!/usr/bin/env bash
# Usage: run.sh list, which also builds, or run.sh JOB NAME COUNT.
set -euo pipefail
cd "$(dirname "$0")/../../.."

program=$PWD/target/go/bench
if [ "${1:-}" = list ] || [ ! -x "$program" ]; then
  scripts/setup.sh go >&2
  go build -C benches/clients/go -o "$program" .
fi
exec "$program" "$@"
