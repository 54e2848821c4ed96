#!/usr/bin/env bash
# Usage: run.sh list, or run.sh with lines of JOB, NAME and COUNT as input. PYTHON names another interpreter.
set -euo pipefail
cd "$(dirname "$0")/../../.."

PYTHONPATH=clients/python/src exec "${PYTHON:-target/venv/bin/python}" benches/clients/python/decisions.py "$@"
