#!/usr/bin/env bash
# Installs the tools and builds the library, where that is out of date. With a folder, installs its packages too.
set -euo pipefail

library=$(cd "$(dirname "$0")" && pwd)
for folder in "$library" "$@"; do
  if [ ! "$folder/node_modules/.installed" -nt "$folder/package.json" ]; then
    (cd "$folder" && npm install --include=dev --ignore-scripts --no-package-lock --no-audit --no-fund --loglevel error) >&2
    touch "$folder/node_modules/.installed"
  fi
done

cd "$library"
if [ ! -e dist/index.js ] || [ -n "$(find src tsconfig.json -newer dist/index.js)" ]; then
  node_modules/.bin/tsc --noEmitOnError >&2
fi
