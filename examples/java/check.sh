#!/usr/bin/env bash
# Checks the format of the examples, and compiles them with all warnings denied.
# `mvn spotless:apply` corrects the format.
set -euo pipefail
cd "$(dirname "$0")"

[ "${1:-}" = lint ] || { echo "usage: check.sh lint" >&2; exit 2; }
../../scripts/setup.sh java
mvn --batch-mode --quiet spotless:check dependency:build-classpath
javac -Xlint -Werror --release 17 --class-path "$(cat target/classpath)" -d target/classes src/*.java
