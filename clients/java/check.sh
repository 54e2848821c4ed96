#!/usr/bin/env bash
# `lint` checks the library and the programs on it; `mvn -P repository spotless:apply` corrects the format.
# `test` runs the library's own tests on a real server, which needs the built module and program.
# BOOT=oldest runs them on the oldest Spring Boot that the library claims.
set -euo pipefail
cd "$(dirname "$0")"

../../scripts/setup.sh java
# With --quiet, the warnings that fail a build would not be shown.
maven=(mvn --batch-mode --no-transfer-progress -Dorg.slf4j.simpleLogger.defaultLogLevel=warn)
case ${1:-} in
  lint) "${maven[@]}" --activate-profiles repository,lint spotless:check compile ;;
  test)
    ../../target/release/redis-rl sandbox ${RL_SERVER:+--server "$RL_SERVER"} -- "${maven[@]}" \
      --activate-profiles repository --projects tests --also-make "-Dboot.version=\${${BOOT:-newest}-boot.version}" \
      "${@:2}" test ;;
  *) echo "usage: check.sh lint|test" >&2; exit 2 ;;
esac
