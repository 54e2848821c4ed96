#!/usr/bin/env bash
# Usage: run.sh JedisExample|LettuceExample
set -euo pipefail
cd "$(dirname "$0")"

example=${1:?usage: run.sh JedisExample|LettuceExample}
[ target/classpath -nt pom.xml ] || { mvn --batch-mode --quiet dependency:build-classpath >&2; touch target/classpath; }
exec java --class-path "$(cat target/classpath)" "src/$example.java"
