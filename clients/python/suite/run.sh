#!/usr/bin/env bash
# Runs the shared suite's test program with `threads` or `asyncio`. There is nothing to `build`.
set -euo pipefail
cd "$(dirname "$0")"

if [ "$1" = build ]; then
  exit
fi
PYTHONPATH=$PWD/../src${PYTHONPATH:+:$PYTHONPATH} exec "${PYTHON:-../../../target/venv/bin/python}" program.py "$1"
