#!/usr/bin/env bash
# `check.sh lint` checks all JavaScript and TypeScript. `check.sh test` tests the library on RL_SERVER.
set -euo pipefail

cd "$(dirname "$0")"
PATH=$PWD/node_modules/.bin:$PATH

case ${1:-} in
  lint)
    ./build.sh ../../examples/orders/node
    tsc --project test --noEmit
    tsc --strict --noEmit --allowJs --checkJs --skipLibCheck --module node16 --target es2023 \
      --types node ../../examples/orders/node/app.js
    cd ../..
    sources=(clients/node examples/node examples/orders/node benches/clients/node benches/*.js)
    prettier --print-width 110 --log-level warn --check "${sources[@]}"
    eslint --config clients/node/eslint.config.mjs --max-warnings 0 "${sources[@]}"
    ;;
  test)
    ./build.sh
    rm -rf build
    tsc --project test
    node --test --test-concurrency=2 --test-reporter=spec build/*.test.js
    ;;
  *)
    echo "usage: $0 lint|test" >&2
    exit 2
    ;;
esac
