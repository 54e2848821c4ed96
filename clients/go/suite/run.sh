#!/usr/bin/env bash
# `build` builds the shared suite's test program, and any other word runs it.
set -euo pipefail
cd "$(dirname "$0")"
program=$PWD/../../../target/go-suite

if [ "${1:-}" = build ]; then
  exec go build -o "$program" .
fi
exec "$program"
