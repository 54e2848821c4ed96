#!/usr/bin/env bash
# `run.sh list` names the contenders. `run.sh JOB NAME COUNT` times one on REDIS_URL, and prints the seconds.
set -euo pipefail

cd "$(dirname "$0")"
../../../clients/node/build.sh .
exec node main.js "$@"
