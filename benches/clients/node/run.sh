#!/usr/bin/env bash
# `run.sh list` names the contenders. `run.sh` reads lines of JOB, NAME and COUNT, and times each on REDIS_URL.
set -euo pipefail

cd "$(dirname "$0")"
../../../clients/node/build.sh .
exec node main.js "$@"
