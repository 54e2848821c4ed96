#!/usr/bin/env bash
# The test program of tests/shared. `run.sh build` builds it, and `run.sh ioredis|node-redis` runs it.
set -euo pipefail

cd "$(dirname "$0")"
if [ "${1:-}" = build ]; then
  exec ../build.sh
fi
exec node program.mjs "$@"
