#!/usr/bin/env bash
# Serves the app on PORT, with the server at REDIS_URL.
set -euo pipefail

cd "$(dirname "$0")"
../../../clients/node/build.sh .
exec node app.js
