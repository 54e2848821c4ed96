#!/usr/bin/env bash
# Serves the app until Ctrl-C. `make orders` runs this from the top of the repository.
set -euo pipefail

source scripts/scratch-server.sh
REDIS_URL="unix://$socket" PYTHONPATH=clients/python/src \
  target/venv/bin/uvicorn --app-dir examples/orders --port "${PORT:-8000}" app:app
