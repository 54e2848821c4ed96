#!/usr/bin/env bash
# Usage: run.sh list, or run.sh with lines of JOB, NAME and COUNT between tabs as input.
set -euo pipefail
cd "$(dirname "$0")"

../../../clients/java/build.sh
exec java --class-path "target/classes:$(cat target/classpath)" bench.Main "$@"
