#!/usr/bin/env bash
# Serves the API on PORT, with the Redis at REDIS_URL. `make orders CLIENT=java` runs this.
set -euo pipefail
cd "$(dirname "$0")"

../../../clients/java/build.sh
exec java -XX:TieredStopAtLevel=1 --class-path "target/classes:$(cat target/classpath)" orders.Application
