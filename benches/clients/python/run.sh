#!/usr/bin/env bash
# Usage: run.sh list, or run.sh JOB NAME COUNT. PYTHON names another interpreter.
set -euo pipefail
cd "$(dirname "$0")/../../.."

PYTHONPATH=clients/python/src exec "${PYTHON:-target/venv/bin/python}" benches/clients/python/decisions.py "$@"
