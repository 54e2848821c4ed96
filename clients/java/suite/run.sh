#!/usr/bin/env bash
# `build` builds the shared suite's test program, and any other word runs it.
set -euo pipefail
cd "$(dirname "$0")"

[ "${1:-}" != build ] || exec ../build.sh
# Each scenario starts it anew, so a quick start matters more than speed.
exec java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC \
  --class-path "target/classes:$(cat target/classpath)" redisrl.suite.Program
